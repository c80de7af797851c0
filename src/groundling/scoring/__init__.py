"""Live scoring."""

from groundling.scoring.monitor import Monitor, Stream, Watched

__all__ = ["Monitor", "Stream", "Watched"]
