"""Training a verifier: what `tune` and the scripts for the shipped weights share, and `tune`."""
