"""Find where a text names something."""

import re

from groundling.text.pieces import LETTER


def mentions(text: str, name: str) -> bool:
    return bool(re.search(name_pattern(name), text, re.I))


def find_mentions(text: str, name: str) -> list[tuple[int, int]]:
    """Return the spans of the name as written, or failing that, in any case."""
    pattern = name_pattern(name)
    found = list(re.finditer(pattern, text)) or re.finditer(pattern, text, re.I)
    return [mention.span() for mention in found]


def name_pattern(name: str) -> str:
    """Return a pattern for the name, as whole words in scripts that put spaces between them."""
    words = r"\s+".join(map(re.escape, name.split()))
    return rf"(?<!{LETTER}){words}(?!{LETTER})"
