"""Whether a text is in English, in another language that the verifiers know, or in neither."""

import re
from collections.abc import Mapping, Sequence
from enum import IntEnum

from groundling.support.index import EvidenceIndex
from groundling.text.language import ENGLISH, NO_LANGUAGE, language_chances
from groundling.text.places import stem
from groundling.text.words import split_words

LANGUAGES = "de", "es", "fr", "ja", "pt", "zh"  # that the multilingual verifier was tested on
_POSSIBLE, _UNLIKELY, _LIKELY = 0.003, 0.1, 0.5  # chances
_SAMPLE, _OF_A_DOCUMENT = 4000, 1000  # characters
_LAST_LATIN = "\u024f"
_ENGLISH_ALONE = "the", "of", "is", "and", "with", "you", "that", "it", "by", "from"


class Language(IntEnum):
    """Of a claim and its evidence, the higher one decides which verifier can read them."""

    ENGLISH = 0
    OTHER = 1
    UNKNOWN = 2


# The chance of the known languages that makes a foreign text one of them, by the text around it.
_KNOWN_ABOVE = {
    Language.ENGLISH: _LIKELY,
    Language.OTHER: _POSSIBLE,
    Language.UNKNOWN: 1 - _POSSIBLE,
}


def language_of(
    text: str, around: Language = Language.ENGLISH, index: EvidenceIndex | None = None
) -> Language:
    """A text that doesn't tell is in the language `around` it.

    A name, or an accented word of the evidence, may be from anywhere. So it counts against English
    only where the other words look foreign too, as they do beside German's nouns.
    """
    written = split_words(text[:_SAMPLE])
    quoted = {word for word in written if _is_quoted(word, index)}
    words = [word for word in written if not (word in quoted or _is_name(word))]
    own = language_chances(" ".join(words))
    if own[ENGLISH] > _LIKELY:
        return Language.ENGLISH
    whole = language_chances(text)
    known = sum(whole[code] for code in LANGUAGES)
    if _english(own) < _POSSIBLE:
        return Language.OTHER if known > _KNOWN_ABOVE[around] else Language.UNKNOWN
    looks_foreign = any(map(str.isalpha, words)) and _english(own) < _UNLIKELY and not quoted
    is_other = looks_foreign and _english(whole) < _POSSIBLE and known > _LIKELY
    return max(around, Language.OTHER) if is_other else around


def language_code(text: str, before: str = ENGLISH) -> str:
    """Return a sentence's language by its ISO 639 code. If unclear, it is the one `before`."""
    around = Language.ENGLISH if before == ENGLISH else Language.OTHER
    if around == Language.ENGLISH and _is_plainly_english(text):
        return ENGLISH
    if language_of(text, around) == Language.ENGLISH:
        return ENGLISH
    ((code, chance),) = language_chances(text).most_common(1)
    return code if before == ENGLISH or (chance > _LIKELY and code != NO_LANGUAGE) else before


def language_of_documents(documents: Sequence[str]) -> Language:
    return language_of(" ".join(each[:_OF_A_DOCUMENT] for each in documents))


def _is_plainly_english(text: str) -> bool:
    """This spares most answers the identifier, which takes half a second to load."""
    words = {word for word in re.findall(r"[A-Za-z]+", text) if word.islower()}
    return text.isascii() and not (words and words.isdisjoint(_ENGLISH_ALONE))


def _is_name(word: str) -> bool:
    return max(word) <= _LAST_LATIN and word.istitle()


def _is_quoted(word: str, index: EvidenceIndex | None) -> bool:
    is_accented = not word.isascii() and max(word) <= _LAST_LATIN
    return is_accented and index is not None and index.has(stem(word))


def _english(chances: Mapping[str, float]) -> float:
    return chances[ENGLISH] + chances[NO_LANGUAGE]
