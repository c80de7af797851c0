"""The shapes of OpenAI's requests and replies."""
