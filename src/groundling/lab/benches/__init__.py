"""Labelled sets, the detectors that are compared on them, and labels of your own."""
