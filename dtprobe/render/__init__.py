"""Documents as text, for the terminal, JUnit, Markdown and Prometheus. This decides nothing."""
