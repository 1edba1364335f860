"""Proving conversions: plan the checks, run them in isolation, compare, diagnose."""
