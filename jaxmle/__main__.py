from jaxmle.cli import main

raise SystemExit(main())
