"""Each ready family against the same model written by a user, and against SciPy, statsmodels or arch."""
