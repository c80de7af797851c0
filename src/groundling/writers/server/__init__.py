"""Another server writes the answer: Ollama, vLLM, llama-server or a hosted API."""
