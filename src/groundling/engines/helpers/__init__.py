"""Small models that serve the scorer, `fit` and the bench: entailment, tagging and the like."""
