"""Other tools' exports of prompts and answers, each known by its shape."""
