"""Which part of a public set is for development, and which for tests."""

from groundling.files.runs import digest


def split_of(key: object) -> str:
    """Assign a key to `dev` or `test` by its hash. A third of the keys go to `dev`."""
    return "test" if int(digest([key]), 16) % 3 else "dev"
