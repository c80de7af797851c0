"""Count each finished answer in the metrics, and write it to the log."""

from collections.abc import Sequence
from dataclasses import dataclass

from groundling.answer import Answer
from groundling.conversation import Conversation
from groundling.serve.log import ExchangeLog
from groundling.serve.metrics import Metrics


@dataclass(frozen=True)
class Recorder:
    metrics: Metrics
    log: ExchangeLog | None
    keys: Sequence[str] = ()  # the client's, which the log must not hold

    def add(
        self, answer: Answer, conversation: Conversation | None, id: object, tokens: int
    ) -> None:
        self.metrics.count(answer, tokens)
        if self.log and conversation:
            self.log.add(answer, conversation, id, self.keys)

    def add_unscored(self) -> None:
        self.metrics.unscored.inc()
