"""Tables for terminals and notebooks, made from plain arrays and frames."""
