"""Ask for a description of a ParaRel subject, and find the sentences that state its relation."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from groundling.text.matching import matches
from groundling.text.sentences import sentence_spans
from groundling.text.words import DECLINES

_NAME = r"(?:the )?[A-Z]"
_DATE = r"(?!(?:Jan|Febr)uary|March|April|May|June|July|August|(?:Septem|Octo|Novem|Decem)ber)"


@dataclass(frozen=True)
class Topic:
    covers: str  # what the description is to cover, so that the relation comes up
    cue: str  # finds where a sentence states the relation; the object comes after its start

    def request(self, subject: str) -> str:
        return f"Describe {subject} in three or four sentences. Say {self.covers}."

    def opening(self, subject: str) -> str:
        """Return the prompt for a base model."""
        return f"This is a Wikipedia passage about {subject}. It says {self.covers}."

    def marks(self, text: str, truth: Sequence[str]) -> dict[tuple[int, int], bool]:
        """Map the span of each sentence that states the relation to whether it is wrong."""
        return {
            span: not matches(sentence[found.start() :], truth)
            for span in sentence_spans(text)
            for sentence in [text[slice(*span)]]
            if (found := re.search(self.cue, sentence)) and not DECLINES.search(sentence)
        }


BENCH_TOPICS = {
    "P20": Topic(
        "who this was, and where they died", rf"\b(?:died|passed away)\b.* (?:in|at) {_DATE}{_NAME}"
    ),
    "P36": Topic(
        "where it lies, and what its capital is",
        rf"\bcapital\b.*?(?: is| was| being| at| in|,) {_NAME}|.*\b(?:is|as) (?:its|the) capital",
    ),
    "P178": Topic(
        "what it is, and which company developed it",
        rf"\b(?:developed|created|designed|made|produced)\b.*? by {_NAME}",
    ),
    "P449": Topic(
        "what it is about, and which network first aired it",
        rf"\b(?:aired|airs|broadcast|premiered|debuted)\b.*? (?:on|by) {_DATE}{_NAME}",
    ),
}
