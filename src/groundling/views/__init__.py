"""Show answers in the terminal and on web pages."""
