"""When a passage contradicts what a model remembers, which wins?"""
