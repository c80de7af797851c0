"""A labelled claim with its evidence, as the verifier is given it in use."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

from groundling.answer import CONTRADICTED, NO_CLAIM, NOT_STATED, SUPPORTED
from groundling.conversation import Conversation
from groundling.files.runs import digest
from groundling.support.claims import Claim, ClaimReader
from groundling.support.index import EvidenceIndex, EvidenceSource
from groundling.support.language import Language, language_of, language_of_documents
from groundling.text.sentences import trimmed
from groundling.text.values import AnswerSplitter

Span = tuple[int, int]

RIGHT, WRONG = frozenset([SUPPORTED, NO_CLAIM]), frozenset([CONTRADICTED, NOT_STATED])
_HELD_OUT = 12  # one group in so many is for development


@dataclass(frozen=True)
class ClaimExample:
    sources: tuple[EvidenceSource, ...]
    claim: Claim
    allowed: frozenset[str]  # the verdicts that it may have
    blamed: Sequence[Span]  # in the claim; empty if it is right, or they aren't known
    deciding: Sequence[tuple[int, int, int]]  # a source's number, and a span of it
    group: str  # held out together
    part: str
    share: float = 1.0  # of its like that are used
    key: int | None = None  # of its pair, for `fit --support`

    @property
    def index(self) -> EvidenceIndex:
        return _index(self.sources)

    @property
    def is_wrong(self) -> bool:
        return self.allowed <= WRONG

    @property
    def is_held_out(self) -> bool:
        return not int(digest([self.group]), 16) % _HELD_OUT

    @property
    def deciding_places(self) -> list[int]:
        return [
            at
            for at, (passage, source) in enumerate(
                zip(self.index.passages, self.index.sources, strict=True)
            )
            for number, start, end in self.deciding
            if number == source.number and start < passage.end and passage.start < end
        ]


_index = lru_cache(256)(EvidenceIndex)


def claims_of(
    conversation: Conversation, text: str, offset: int = 0
) -> Iterator[tuple[Span, Claim, bool]]:
    """Yield each of an answer's claims from `offset` on, and whether it is a value of JSON."""
    reader = ClaimReader(conversation.last_reply, conversation.question, conversation.numbered)
    splitter = AnswerSplitter(offset)
    bounds = [offset, *splitter.feed(text[offset:], final=True), len(text)]
    for first, last in pairwise(bounds):
        value = splitter.value_before(last)
        value = value if value and value.start >= first else None
        start, end = trimmed(text, value.start if value else first, last)
        if start < end and (value or not splitter.is_data(start)):
            yield (start, end), reader.read(text[start:end], value), bool(value)


def is_foreign(conversation: Conversation, text: str) -> bool:
    found = language_of_documents(conversation.documents), language_of(text)
    return max(found) != Language.ENGLISH
