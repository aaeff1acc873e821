"""What the time-series models share."""
