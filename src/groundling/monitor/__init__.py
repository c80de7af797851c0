"""Live scoring."""

from groundling.monitor.monitor import Monitor, Stream, Watched

__all__ = ["Monitor", "Stream", "Watched"]
