"""Fits as files, and as ArviZ reads them."""
