"""Features, heads and the probe file."""
