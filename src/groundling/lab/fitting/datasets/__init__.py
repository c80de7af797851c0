"""Labelled text, made without people."""
