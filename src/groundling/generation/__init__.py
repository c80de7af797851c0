"""Writing answers: requests, samplers, sequences, the one decoding loop, and the guards."""
