"""Trace sets of facts, and fit the detector that reads traces."""
