"""Sentences with a context, each labelled as supported or not."""
