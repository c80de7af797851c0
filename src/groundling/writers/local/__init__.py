"""A local model writes: requests, samplers, the decoding loop and its scheduler."""
