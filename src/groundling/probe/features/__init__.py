"""What the heads read."""
