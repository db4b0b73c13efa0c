"""Regressions: linear predictors for any parameter, and formulas that build them from a frame."""
