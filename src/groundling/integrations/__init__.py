"""Adapters for frameworks. Each is a module here, and an extra of the same name."""
