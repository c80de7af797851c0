"""The verifier's models: one for entailment, and a sentence encoder."""
