"""The `jaxmle` command: arguments in, calls out."""

from __future__ import annotations

import argparse
import inspect
import io
import json
import runpy
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import jaxmle
from jaxmle.model.space import suggestion
from jaxmle.montecarlo.wording import consistency_table
from jaxmle.report.page import require_writable
from jaxmle.theory.population import read_eps


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"jaxmle: error: {' '.join(message.split())}\n")


def _assignment(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    try:
        if "[" in value:
            return name.strip(), json.loads(value)
        return name.strip(), [float(x) for x in value.split(",")] if "," in value else float(value)
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not NAME=VALUE, such as rate=1.5 or beta=1,0.5"
        ) from None


def _count(text: str) -> int:
    try:
        return int(text) if text.isdigit() or not float(text).is_integer() else int(float(text))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number") from None


def _parser() -> _Parser:
    parser = _Parser(prog="jaxmle", description="Maximum likelihood and Monte Carlo studies in JAX.")
    parser.add_argument("--version", action="version", version=f"jaxmle {jaxmle.__version__}")
    study = parser.add_subparsers(dest="command", required=True).add_parser(
        "study", help="simulate datasets from a model and fit them all"
    )
    study.add_argument("model", help="a family's name, or FILE.py:NAME for a Model in your own file")
    values = {"nargs": "+", "type": _assignment, "metavar": "NAME=VALUE", "action": "extend"}
    source = study.add_mutually_exclusive_group(required=True)
    source.add_argument("--truth", help="every parameter; a vector as 1,2,3", **values)  # type: ignore[arg-type]
    source.add_argument("--generator", metavar="FILE.py:NAME", help="a Distribution to draw the data from")
    study.add_argument("--n", required=True, nargs="+", type=_count, action="extend", help="sample sizes")
    study.add_argument("--reps", type=_count, default=1000, help="replications for each n (default 1000)")
    study.add_argument("--seed", type=_count, default=0)
    study.add_argument("--level", type=float, default=0.95, help="of the intervals (default 0.95)")
    study.add_argument("--fixed", help="parameters to hold while fitting", **values)  # type: ignore[arg-type]
    study.add_argument("--cov", help="observed, expected, opg, sandwich or hac")
    study.add_argument("--interval", default="wald", help="wald (the default), profile, bootstrap or bca")
    study.add_argument("--start", choices=["truth"], type=str.lower, help="start each fit at the truth")
    study.add_argument("--starts", type=_count, help="how many starts to try for each fit")
    study.add_argument("--eps", type=float, help="also show the chance of an error this large, and the KL")
    study.add_argument("--report", metavar="FILE.html", help="write a page with every table and figure")
    return parser


def _find(spec: str, kind: type) -> Any:
    word = kind.__name__.lower()
    file, colon, name = spec.rpartition(":")
    if not colon and (spec.endswith(".py") or kind is not jaxmle.Model):
        raise ValueError(f"Name the {word} and its file, as in {spec.removesuffix('.py')}.py:{word}.")
    if colon:
        if not Path(file).is_file():
            raise ValueError(f"There is no file {file!r}.")
        sys.path.insert(0, str(Path(file).resolve().parent))  # as Python does for a script
        try:
            choices = runpy.run_path(file)
        except Exception as error:
            raise ValueError(f"{file} failed to load: {type(error).__name__}: {error}") from None
    else:
        name = name.lower().replace("-", "_")
        choices = {family: getattr(jaxmle.families, family) for family in jaxmle.families.__all__}
    if name not in choices:
        known = [key for key, value in choices.items() if not colon or isinstance(value, kind)]
        raise ValueError(
            f"{file or 'jaxmle'} has no {word} {name!r}. {suggestion(name, known) if known else ''}"
        )
    found = choices[name]
    if callable(found):
        if colon and list(inspect.signature(found).parameters) == ["n"]:
            return found  # grows with the sample size
        try:
            inspect.signature(found).bind()
        except TypeError:
            raise ValueError(
                f"{name} needs arguments: build the {word} in a file and name it as FILE.py:NAME."
            ) from None
        try:
            found = found()
        except Exception as error:
            raise ValueError(f"{name}() failed: {type(error).__name__}: {error}") from None
    if not isinstance(found, kind):
        raise TypeError(f"{name} must be a jaxmle.{kind.__name__}, not {type(found).__name__}.")
    return found


def _as_dict(pairs: Sequence[tuple[str, Any]] | None, flag: str) -> dict[str, Any] | None:
    if pairs and len(dict(pairs)) < len(pairs):
        raise ValueError(f"{flag} gives a parameter twice.")
    return dict(pairs) if pairs else None


def _study(args: argparse.Namespace) -> None:
    eps = None if args.eps is None else read_eps(args.eps)
    report = None if args.report is None else require_writable(args.report)
    truth = _as_dict(args.truth, "--truth") or _find(args.generator, jaxmle.Distribution)
    names = ("n", "reps", "seed", "level", "cov", "interval", "start", "starts")
    options = {name: getattr(args, name) for name in names}
    options["fixed"] = _as_dict(args.fixed, "--fixed")
    study = jaxmle.study(_find(args.model, jaxmle.Model), truth, **options)
    print(study)
    if eps:
        print(f"\n{consistency_table(study, eps).text()}")
    if report:
        print(f"\nWrote {study.report(report, eps=eps)}")


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    args = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a console without θ must not lose a finished study
    try:
        _study(args)
    except (ValueError, TypeError, OSError) as error:
        parser.error(str(error))
    except KeyboardInterrupt:
        return 130
    return 0
