"""One file for each command. Heavy imports stay inside the callbacks."""
