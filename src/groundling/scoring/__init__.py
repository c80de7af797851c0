"""Turn steps into a scored answer."""
