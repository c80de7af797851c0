"""Measure whether a model follows a passage that contradicts its memory."""
