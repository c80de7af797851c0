"""Sets of false facts, with passages that assert them."""
