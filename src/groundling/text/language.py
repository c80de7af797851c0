"""The language of a text, by py3langid."""

from collections import Counter
from functools import cache
from typing import Any

ENGLISH, NO_LANGUAGE = "en", "zxx"  # the latter is code, numbers and the like
_SAMPLE = 4000  # characters
# Short texts are often taken for a close neighbour of their language.
_NEIGHBOURS = {"an": "es", "ext": "es", "gl": "pt", "wuu": "zh", "yue": "zh"}


def language_chances(text: str) -> Counter[str]:
    """Return each language's probability, by its ISO 639 code."""
    chances: Counter[str] = Counter()
    for code, chance in _identifier().rank(text[:_SAMPLE]):
        chances[_NEIGHBOURS.get(code, code)] += chance
    return chances


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier  # half a second, and seldom needed

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
