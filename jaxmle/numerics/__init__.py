"""Special functions, samplers and small linear algebra."""
