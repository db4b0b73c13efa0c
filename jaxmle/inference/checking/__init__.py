"""Checking a model before it is trusted with a long study."""
