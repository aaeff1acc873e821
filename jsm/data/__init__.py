"""The data that a model is fitted to, with their labels, classes and dates."""
