"""Finding the modes of a posterior, and moving between them."""
