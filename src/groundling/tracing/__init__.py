"""Masked grouped causal tracing of one prompt."""
