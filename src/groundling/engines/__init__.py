"""What runs a model. No other code knows transformers or llama.cpp."""
