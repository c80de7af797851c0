def fit() -> None:
    """x"""
