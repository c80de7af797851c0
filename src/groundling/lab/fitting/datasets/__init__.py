"""Automatically labelled training text."""
