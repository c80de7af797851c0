"""Find where a text names something."""

import re

from groundling.text.pieces import LETTER


def mentions(text: str, name: str) -> bool:
    return bool(re.search(name_pattern(name), text, re.I))


def find_mentions(text: str, name: str) -> list[tuple[int, int]]:
    """Where the name stands as written, or failing that, in another case."""
    found = list(re.finditer(name_pattern(name), text)) or re.finditer(
        name_pattern(name), text, re.I
    )
    return [mention.span() for mention in found]


def name_pattern(name: str) -> str:
    """Whole words only, in scripts that put spaces between them."""
    words = r"\s+".join(map(re.escape, name.split()))
    return rf"(?<!{LETTER}){words}(?!{LETTER})"
