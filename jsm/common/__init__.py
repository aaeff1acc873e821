"""Errors, checked parameters, and array code that serves both NumPy and JAX."""
