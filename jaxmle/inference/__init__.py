"""Fits and what follows from them."""
