"""Reading what matters to precision out of a checkpoint."""
