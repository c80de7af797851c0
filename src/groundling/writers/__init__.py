"""Where an answer's steps come from: a local model, a server, or a replay of finished text."""
