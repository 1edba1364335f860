"""The kinds of check. Each says what to run and how to judge it."""
