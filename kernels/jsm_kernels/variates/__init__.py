"""Random variates, exact for every valid parameter and NaN for any other."""
