"""Reach torch, jax, ml_dtypes or numpy in the user's own interpreter."""
