"""Kernels for time series: Gaussian paths, and the log variances of returns."""
