"""Linear regression with scale-mixture errors."""
