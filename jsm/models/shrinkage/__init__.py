"""The block of a linear predictor that a shrinkage prior covers."""
