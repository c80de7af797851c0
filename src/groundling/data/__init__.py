"""Readers for users' files, and the catalogue of public data."""
