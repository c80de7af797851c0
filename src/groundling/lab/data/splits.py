"""Which part of a public set is for development, and which for tests."""

from groundling.files.runs import digest


def split_of(key: object) -> str:
    """A third is for development. The side follows from the key alone."""
    return "test" if int(digest([key]), 16) % 3 else "dev"
