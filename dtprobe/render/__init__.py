"""Output for people and for CI systems. Rendering decides nothing."""
