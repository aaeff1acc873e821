"""Metropolis moves on parameters whose latent variables are integrated out."""
