"""A hardware precision probe."""

__version__ = "0.1.0"
