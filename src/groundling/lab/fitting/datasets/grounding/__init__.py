"""The grounding head: text with a context, labelled without people, and its training."""
