"""Whether a text is in English, the one language that the shipped verifiers know."""

import re
from collections.abc import Sequence

from tokenizers import Tokenizer

from groundling import defaults
from groundling.engines.hub import explained
from groundling.support.index import EvidenceIndex
from groundling.support.models.loading import hub_file
from groundling.text.places import stem
from groundling.text.words import is_function_word, split_words

_FUNCTION_WORDS, _VOCABULARY = 0.22, 0.8  # shares of an English text's words
_PROSE = re.compile(r"\b(?:[^\W\d_]+(?:,? |['’])){4,}[^\W\d_]+|[^\W\0-\u024f]+")  # or not Latin


class English:
    """It goes by the encoder's vocabulary, which is small enough to hold few foreign words."""

    def __init__(self) -> None:
        with explained(defaults.ENCODER):
            tokenizer = Tokenizer.from_file(str(hub_file(defaults.ENCODER, "tokenizer.json")))
        self._vocabulary = frozenset(tokenizer.get_vocab())

    def fits(self, text: str, index: EvidenceIndex | None = None) -> bool | None:
        """Return None if the text is too short to tell. A word that the evidence has counts."""
        words = [word for word in split_words(text[:4000]) if word.isalpha()]
        if 2 * sum(map(_may_be_english, words)) < len(words) > 1:
            return False
        if len(common := {word for word in words if word.islower()}) < 3:
            return None
        rare = common - self._vocabulary
        known = 1 - sum(not (index and index.has(stem(word))) for word in rare) / len(common)
        return (
            sum(map(is_function_word, words)) / len(words) >= _FUNCTION_WORDS
            or known >= _VOCABULARY
        )

    def fits_documents(self, documents: Sequence[str]) -> bool:
        """Their prose is tested on its own too, since keys and table cells look foreign."""
        text = " ".join(document[:1000] for document in documents)[:4000]
        return (
            self.fits(text) is not False or self.fits(" ".join(_PROSE.findall(text))) is not False
        )


def _may_be_english(word: str) -> bool:
    """Return whether a word is in ASCII, or is a name in Latin letters, such as `Müller`."""
    return word.isascii() or (word[0].isupper() and max(word) <= "\u024f")
