"""What a run returns: draws, diagnostics and tables."""
