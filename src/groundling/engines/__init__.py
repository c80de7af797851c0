"""The only code that knows an engine: loading, prompts, taps, decoding and branching."""
