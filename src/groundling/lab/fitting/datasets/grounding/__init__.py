"""Automatically labelled text with a context, for the grounding head."""
