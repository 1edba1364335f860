"""Proving multiply-add instructions on every core and SM, against bit-exact models."""
