"""Proving conversions: run them, compare with the reference, and name what differs."""
