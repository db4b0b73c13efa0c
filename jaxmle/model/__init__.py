"""What the user states: models, distributions and parameter declarations."""
