"""From a log-density to one pass that yields value, score and information."""
