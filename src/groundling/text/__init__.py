"""Text without tensors: conversations, offsets, sentences and reasoning blocks."""
