"""Whether one prompt, model or week is better or worse than another."""
