"""How an exchange ended, for the metrics, the log and the telemetry."""

from dataclasses import dataclass

from groundling.answer import Answer
from groundling.conversation import Conversation

PASSED, FLAGGED, UNCHECKED = "passed", "flagged", "unchecked"
UNTESTED = "untested"  # the reason, where an unflagged answer has such a sentence


@dataclass(frozen=True)
class Outcome:
    """One choice's result; or else the `failure` that it has instead, with its `error`."""

    answer: Answer | None = None
    conversation: Conversation | None = None  # with what a guard added
    text: str = ""  # as far as it was written, where there is no result
    failure: str | None = None
    error: str | None = None
    id: object = None  # the reply's
    model: str | None = None  # as the reply names it
    choice: int = 0
    tokens: int = 0

    @property
    def reason(self) -> str | None:
        """Why it wasn't checked, or not wholly."""
        if not (answer := self.answer):
            return self.failure
        is_untested = not answer.flagged and any(each.untested for each in answer.sentences)
        return next(iter(answer.unchecked), UNTESTED if is_untested else None)

    @property
    def verdict(self) -> str:
        if self.reason or not self.answer:
            return UNCHECKED
        return FLAGGED if self.answer.flagged else PASSED
