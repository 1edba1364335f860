"""Code that runs both in dtprobe's process and in the worker: Python 3.8, and only numpy."""
