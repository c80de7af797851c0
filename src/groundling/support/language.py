"""Whether a text is in English, the one language that the shipped verifiers know."""

from collections.abc import Sequence

from py3langid.langid import MODEL_FILE, LanguageIdentifier

from groundling.support.index import EvidenceIndex
from groundling.text.places import stem
from groundling.text.words import split_words

_NO_LANGUAGE = "zxx"  # code, numbers and the like
_FOREIGN_BELOW, _ENGLISH_ABOVE = 0.003, 0.5  # chances of English
_SAMPLE, _OF_A_DOCUMENT = 4000, 1000  # characters
_LAST_LATIN = "\u024f"


class English:
    def __init__(self) -> None:
        self._identifier = LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)

    def fits(self, text: str, index: EvidenceIndex | None = None) -> bool | None:
        """Return None if the text doesn't tell. A name, or an accented word of the evidence,
        may be from anywhere, so it doesn't count.
        """
        words = [word for word in split_words(text[:_SAMPLE]) if not _is_borrowed(word, index)]
        chances = dict(self._identifier.rank(" ".join(words)))
        if chances["en"] + chances[_NO_LANGUAGE] < _FOREIGN_BELOW:
            return False
        return chances["en"] > _ENGLISH_ABOVE or None

    def fits_documents(self, documents: Sequence[str]) -> bool:
        return self.fits(" ".join(each[:_OF_A_DOCUMENT] for each in documents)) is not False


def _is_borrowed(word: str, index: EvidenceIndex | None) -> bool:
    is_quoted = index is not None and not word.isascii() and index.has(stem(word))
    return max(word) <= _LAST_LATIN and (word.istitle() or is_quoted)
