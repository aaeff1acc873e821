"""Linear state-space models with heavy tails."""
