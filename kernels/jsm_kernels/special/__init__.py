"""Special functions that JAX lacks, or evaluates too slowly or too roughly."""
