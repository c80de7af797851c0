"""Score a file of logged answers, and write the results."""
