"""Score what another server writes, from its log-probabilities, the verifier and any observer."""
