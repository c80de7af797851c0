"""The one result shape, for Python and for JSON."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, Self

from groundling.display import note, notebook_block, shaded

DIGITS = 4  # to which every score is rounded
SUPPORTED, CONTRADICTED, NOT_STATED, NO_CLAIM = (
    "supported",
    "contradicted",
    "not_stated",
    "no_claim",
)
VERDICTS = SUPPORTED, CONTRADICTED, NOT_STATED, NO_CLAIM
# Why a sentence wasn't judged against the evidence.
NO_VERIFIER, LANGUAGE, OVERLOADED, BROKEN = "no_verifier", "language", "overloaded", "broken"
UNSUPPORTED_FORM = "unsupported_form"  # some of the evidence is out of our reach
# Where a document came from.
CONTEXT, RETRIEVED = "context", "retrieved"
SYSTEM, USER, CALL, TOOL = "system", "user", "call", "tool"
STATES, PROBABILITIES, VERIFIER, OBSERVER = "states", "probabilities", "verifier", "observer"


@dataclass(frozen=True, slots=True)
class Token:
    """One token of the answer: `answer.text[start:end] == text`.

    Where a character spans several tokens, the last of them holds it and the others are empty.
    """

    text: str
    start: int
    end: int
    risk: float
    grounding: float | None = None


@dataclass(frozen=True, slots=True)
class Evidence:
    """A span of one context document."""

    document: int
    start: int
    end: int


@dataclass(frozen=True, slots=True)
class SupportSpan:
    """A span of one context document, with that document's `id` or `source` if it has one."""

    document: int
    start: int
    end: int
    name: str | None = None


@dataclass(frozen=True, slots=True)
class DocumentSource:
    """Where the document with this number came from. One found in a message has its span there."""

    document: int
    origin: str  # context, tool, system, user, call or retrieved
    message: int | None = None
    start: int | None = None
    end: int | None = None
    name: str | None = None


@dataclass(frozen=True, slots=True)
class Support:
    """Whether the documents bear a sentence out. `probability` is that they do."""

    verdict: str  # supported, contradicted, not_stated or no_claim
    probability: float
    spans: tuple[SupportSpan, ...]  # that decided it, the most telling first
    blamed: tuple[tuple[int, int], ...] = ()  # where the answer has its doubtful words


@dataclass(frozen=True, slots=True)
class Citation:
    """A marker in a sentence. It `holds` if the document that it names supports the sentence."""

    text: str
    document: int | None
    holds: bool


@dataclass(frozen=True, slots=True)
class Untested:
    """A language in which the probe wasn't shown to work, and the risk that it gave there."""

    language: str  # its ISO 639 code
    risk: float


@dataclass(frozen=True, slots=True)
class Sentence:
    """A sentence, list item, code block or JSON value, without the white space around it."""

    text: str
    start: int
    end: int
    risk: float
    flagged: bool
    grounding: float | None = None
    evidence: tuple[Evidence, ...] | None = None
    support: Support | None = None
    citations: tuple[Citation, ...] = ()
    path: str | None = None  # of a JSON value, such as `items[0].price` or `tool_calls[0].city`
    unchecked: str | None = None  # why it wasn't judged against the evidence, where that was due
    untested: Untested | None = None  # `risk` is then the probe's alarm level, and no score

    def as_unchecked(self, reason: str) -> "Sentence":
        """Flag it at the highest risk, because nothing is known of its support."""
        unjudged = replace(self, support=None, citations=(), untested=None)
        return replace(unjudged, risk=1.0, flagged=True, unchecked=reason)

    def moved(self, text: str, start: int) -> "Sentence":
        """The same scores, at a place in another text."""
        support, by = self.support, start - self.start
        if support:
            support = replace(support, blamed=tuple((a + by, b + by) for a, b in support.blamed))
        return replace(self, text=text, start=start, end=start + len(text), support=support)


@dataclass(frozen=True, slots=True)
class Reasoning:
    """A piece of the model's thinking block. It is no part of the answer, and has no score."""

    text: str


Event = Token | Sentence | Reasoning


@dataclass(frozen=True, slots=True)
class Action:
    """What a guard did about the sentence at this index, whose first `text` had this `risk`."""

    guard: str
    outcome: str  # rewritten, kept, failed, withheld or steered
    sentence: int
    text: str
    risk: float
    tries: int = 0
    documents: tuple[str, ...] = ()  # what it added to the context
    unchecked: str | None = None  # the sentence's reason, if it was withheld for being unchecked


@dataclass(frozen=True, slots=True)
class Answer:
    """A scored answer. `risk` is the probability that it holds a wrong sentence."""

    id: str | int | None
    text: str
    risk: float
    flagged: bool
    model: str
    observer: bool
    calibration: str
    sentences: tuple[Sentence, ...]
    tokens: tuple[Token, ...]
    reasoning: str | None = None
    actions: tuple[Action, ...] = ()
    signals: tuple[str, ...] = ()  # what the scores rest on
    documents: tuple[DocumentSource, ...] = ()  # what it was judged against

    @property
    def unchecked(self) -> Counter[str]:
        """How many sentences went unchecked for each reason, including the withheld ones."""
        reasons = [each.unchecked for each in self.sentences]
        reasons += [each.unchecked for each in self.actions]
        return Counter(filter(None, reasons))

    @property
    def has_context(self) -> bool:
        """Do the levels for answers with a context apply to it?"""
        is_judged = any(each.support for each in self.sentences)
        return is_judged or any(each.origin != SYSTEM for each in self.documents)

    def to_dict(self) -> dict[str, Any]:
        """The answer as `--json` prints it."""
        return plain(self)

    def _repr_html_(self) -> str:
        """In a notebook: the words shaded by risk, and each sentence's scores after it."""
        parts = [(token.start, shaded(token.text, token.risk)) for token in shading(self)]
        marks = [(s.end - 0.5, note(f" ({_scores(s)})", s.flagged)) for s in self.sentences]
        verdict = f"\nAnswer risk {self.risk:.2f}, {'flagged' if self.flagged else 'not flagged'}."
        last = note(verdict if self.sentences else "There is no answer to score.", self.flagged)
        ordered = sorted([*parts, *marks], key=lambda part: part[0])
        return notebook_block([*(part for _, part in ordered), last])

    @classmethod
    def from_dict(cls, record: dict[str, Any]) -> Self:
        """Read back what `to_dict` or `--json` gave."""
        sentences = tuple(map(_sentence, record["sentences"]))
        tokens = tuple(Token(**token) for token in record["tokens"])
        own = {field.name: record[field.name] for field in fields(cls) if field.name in record}
        actions = tuple(
            Action(**{**action, "documents": tuple(action["documents"])})
            for action in record.get("actions", ())
        )
        own["signals"] = tuple(record.get("signals") or ())
        own["documents"] = tuple(DocumentSource(**each) for each in record.get("documents") or ())
        return cls(**{**own, "sentences": sentences, "tokens": tokens, "actions": actions})


def shading(answer: Answer) -> list[Token]:
    """The tokens as views shade them; or the words, where no model read the answer."""
    words = (Token(word[0], *word.span(), 0.0) for word in re.finditer(r"\w+|\W", answer.text))
    return by_blame(answer.tokens or list(words), answer.sentences)


def by_blame(tokens: Sequence[Token], sentences: Sequence[Sentence]) -> list[Token]:
    """Give a judged sentence's risk to its blamed words alone. An unscored one blames none."""

    def shade(token: Token) -> Token:
        for sentence in sentences:
            if token.start >= sentence.end or token.end <= sentence.start:
                continue
            if sentence.unchecked or sentence.untested:
                return replace(token, risk=0.0)
            if sentence.support:
                blamed = any(token.start < b and token.end > a for a, b in sentence.support.blamed)
                return replace(token, risk=sentence.risk if blamed else 0.0)
        return token

    return list(map(shade, tokens))


def _scores(sentence: Sentence) -> str:
    if sentence.unchecked:
        return f"unchecked: {sentence.unchecked.replace('_', ' ')}"
    parts = [
        f"untested in {sentence.untested.language}"
        if sentence.untested
        else f"risk {sentence.risk:.2f}"
    ]
    if sentence.flagged:
        parts.append("flagged")
    if sentence.support:
        parts.append(sentence.support.verdict.replace("_", " "))
    if sentence.grounding is not None:
        parts.append(f"{sentence.grounding:.0%} from the context")
    return ", ".join(parts)


def _sentence(record: dict[str, Any]) -> Sentence:
    spans = record["evidence"]
    evidence = None if spans is None else tuple(Evidence(**span) for span in spans)
    if support := record.get("support"):
        parts = (
            tuple(SupportSpan(**span) for span in support["spans"]),
            map(tuple, support["blamed"]),
        )
        support = Support(support["verdict"], support["probability"], parts[0], tuple(parts[1]))
    citations = tuple(Citation(**each) for each in record.get("citations", ()))
    untested = record.get("untested") and Untested(**record["untested"])
    nested = {"evidence": evidence, "support": support, "citations": citations}
    return Sentence(**{**record, **nested, "untested": untested})


def plain(value: Any) -> Any:
    """Any part of an answer, as JSON holds it."""
    if is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, tuple):
        return [plain(item) for item in value]
    return value
