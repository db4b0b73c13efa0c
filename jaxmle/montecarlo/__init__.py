"""Monte Carlo studies and their measures."""
