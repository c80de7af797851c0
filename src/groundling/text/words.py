"""The words of an answer as it is written, and where the prompt has them already."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate

STOPS = frozenset(".!?。！？")
DECLINES = re.compile(
    r"\bI(?:'m| am) (?:sorry|not|unable)|\bI (?:don't|do not|can't|cannot|couldn't)|\bas an AI\b"
    r"|\bnot (?:\w+ )?(?:known|specified|mentioned|available|provided)\b|\bunknown\b",
    re.IGNORECASE,
)
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # each of these signs counts as a word
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_CLAUSE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])|\n")
_LIST_NUMBER = re.compile(r"(?:\A|\n)[ \t]*\d{1,2}[.)]\Z")
_VERDICT = re.compile(r"\W*(yes|no)\b", re.I)
_FUNCTION_WORD_LIST = """
a about above according after all also although an and answer any are as at based be because been
before being below between both but by called can context could did do does document during each
for from given had has have he her here him his how however i if in include included includes
including indeed information into is it its known located many may me mentioned more most much my
named of on one only or other our over passage provided question s says she should so some stated
states such t text than that the their them then there therefore these they this those through to
under until up us very was we well were what when where whether which while who whom whose why will
with within would you your
"""
_FUNCTION_WORDS = frozenset(_FUNCTION_WORD_LIST.split())
_COUNTS = """two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
sixteen seventeen eighteen nineteen twenty"""
_DIGITS = {word: str(number) for number, word in enumerate(_COUNTS.split(), 2)}
_QUESTION_WORDS = 60
_LONGEST_WORD = 1000  # characters that are kept of a word; it is read again with each token
_ASKS = re.compile(r" (?:wh(?:at|ich|o|om|ose|en|ere|y)|how) ")
_TEMPLATE_END = 80  # characters that may follow the last message
# How much of a sentence's claim a word carries.
_NAME_OR_NUMBER, _OTHER, ECHO, FILLER = 1.0, 0.3, 0.03, 0.003
_SAID_BEFORE = 0.25  # a factor


def fold(text: str) -> str:
    """Return the text's words in lower case, with a space before and after each."""
    return f" {' '.join(split_words(text)).casefold()} "


def split_words(text: str) -> list[str]:
    return _WORD.findall(unicodedata.normalize("NFC", text))


def is_function_word(word: str) -> bool:
    is_acronym = len(word) > 1 and word.isupper()
    return word.casefold() in _FUNCTION_WORDS and not is_acronym


def is_number(word: str) -> bool:
    return in_digits(word.casefold())[0].isdigit()


def in_digits(folded: str) -> str:
    """Convert a number word such as `four` to `4`. `one` stays, as it is seldom a number."""
    return _DIGITS.get(folded, folded)


def content_words(text: str) -> set[str]:
    return set(fold(text).split()) - _FUNCTION_WORDS


def yes_or_no(reply: str) -> bool | None:
    """Return True if a reply opens with yes, False if with no, and otherwise None."""
    found = _VERDICT.match(reply)
    return found[1].lower() == "yes" if found else None


def word_spans(text: str, start: int, end: int) -> list[tuple[int, int]]:
    return [word.span() for word in _WORD.finditer(text, start, end)]


class Sources:
    """A prompt, split into its documents and the request, and indexed for finding phrases."""

    def __init__(self, documents: Sequence[str], prompt: str, replies: Sequence[str] = ()) -> None:
        self.documents, rest = documents, fold(prompt)
        for document in sorted(map(fold, documents), key=len, reverse=True):
            rest = rest.replace(document, " | ") if document.strip() else rest
        self.request = rest.replace(" | ", " ")
        self.asked = self.request  # without what the model itself has said
        said = list(map(fold, replies))
        for reply in filter(str.strip, said):
            self.asked = " ".join(self.asked.rsplit(reply, 1))
        self.replies = "".join(said)
        # The question mostly follows the documents. If little does, it came before them.
        last = rest.rpartition(" | ")[2]
        question = last if len(content_words(last)) > 1 else self.request
        self.asks = bool(_ASKS.search(question)) and "?" in prompt[-_TEMPLATE_END:]
        self.question = " ".join(question.split()[-_QUESTION_WORDS:])
        asked = content_words(self.request)
        clauses = [fold(part) for text in documents for part in _CLAUSE_END.split(text)]
        # Those most like the request come first, so that a search finds the most relevant match.
        shared = [(len(asked.intersection(clause.split())), clause) for clause in clauses]
        shared.sort(key=lambda pair: -pair[0])
        self._context = "".join(clause for _, clause in shared)
        self._ends = list(accumulate(len(clause) for _, clause in shared))
        self._relevance = [count / (shared[0][0] or 1) for count, _ in shared]

    def relevance(self, phrase: str) -> float | None:
        """Return how like the request the best sentence with this phrase is, 0 to 1, or None."""
        place = self._context.find(phrase)
        return None if place < 0 else self._relevance[bisect_right(self._ends, place)]

    def holds(self, phrase: str) -> bool:
        return phrase in self._context


@dataclass
class Word:
    """A word of the answer, which grows as its tokens arrive."""

    text: str  # as written
    tokens: list[int] = field(default_factory=list)  # places in the answer
    repeated: bool = False  # the answer had it before
    numbering: bool = False  # it numbers an item of a list

    @property
    def folded(self) -> str:
        return self.text.casefold()

    @property
    def stem(self) -> str:
        """A search phrase that also finds the word's other forms, unless it is a name or number."""
        if self.is_name_or_number or len(self.text) < 4:
            return f" {self.folded} "
        return f" {self.folded[: max(4, len(self.text) - 3)]}"

    @property
    def is_name_or_number(self) -> bool:
        return not self.text.islower()

    @property
    def is_function_word(self) -> bool:
        return self.numbering or is_function_word(self.text)

    def claim(self, sources: Sources) -> float:
        """Return the word's weight in its sentence: low if it only repeats the request."""
        if self.is_function_word:
            return FILLER
        if self.stem in sources.request:
            return ECHO
        weight = _NAME_OR_NUMBER if self.is_name_or_number else _OTHER
        return weight * _SAID_BEFORE if self.repeated else weight


class Words:
    """Splits an answer into words, a token at a time."""

    def __init__(self) -> None:
        self.words: list[Word] = []
        self._earlier: set[str] = set()
        self._tail, self._count = "", 0

    def push(self, piece: str) -> Word | None:
        """Read a token. Return the last word that it is part of, or None if there is none."""
        word, text = None, self._tail[-1:] + piece
        for found in _WORD.finditer(text):
            if found.start() >= len(text) - len(piece):
                self._earlier.update(last.folded for last in self.words[-1:])
                self.words.append(word := Word(found[0]))
            elif len(found[0]) > 1:
                word = self.words[-1]
                word.text = (word.text + found[0][1:])[:_LONGEST_WORD]
            if word:
                word.tokens.append(self._count)
                word.repeated = word.folded in self._earlier
        self._tail, self._count = (self._tail + piece)[-16:], self._count + 1
        if self.words and _LIST_NUMBER.search(self._tail):
            self.words[-1].numbering = True
        return word


def token_words(pieces: Sequence[str]) -> list[Word | None]:
    """Return the whole word of each token of a finished answer."""
    return list(map(Words().push, pieces))
