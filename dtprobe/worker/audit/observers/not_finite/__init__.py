"""The observer `Tracer`, which follows NaNs and infinities, and its parts."""
