"""Risk, Kullback-Leibler divergence, the pseudo-true parameter, and the conditions for consistency."""
