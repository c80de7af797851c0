"""Text without tensors: offsets, words, sentences and JSON values."""
