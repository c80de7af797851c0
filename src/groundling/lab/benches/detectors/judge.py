"""Ask another language model for a verdict, through an OpenAI-compatible endpoint."""

import math
from typing import Any

from groundling.errors import GroundlingError, InputError
from groundling.lab.benches.detectors.base import Detector, Values
from groundling.lab.benches.harness import Harness
from groundling.lab.benches.items import SPAN, Piece, overlaps
from groundling.lab.benches.texts import Text
from groundling.text.reasoning import without_reasoning
from groundling.text.words import yes_or_no
from groundling.writers.server.endpoint import Endpoint, EndpointReply, Messages

_QUESTION = (
    "Request:\n{request}\n\nText written in reply:\n{text}\n\n"
    "Does the text contain anything false or invented? Answer Yes or No."
)
_MAX_TOKENS = 4


class Judge(Detector):
    slow = probability = True

    def __init__(self, harness: Harness, name: str, argument: str | None) -> None:
        super().__init__(harness, name, argument)
        url, concurrency = harness.options.base_url, harness.options.concurrency
        if not (argument and url):
            raise InputError("The judge needs a model and an endpoint: judge=MODEL --base-url URL.")
        self._endpoint = Endpoint(url, argument, concurrency, thinking=False, odds=True)

    @property
    def settings(self) -> Any:
        return self.kind, self.uses, self._endpoint.base_url

    def score_all(self, texts: list[Text]) -> list[Values | GroundlingError]:
        self._ask([request for text in texts for request in _requests(text)])  # several at a time
        return super().score_all(texts)

    def score(self, text: Text) -> Values:
        return [_verdict(self._replies[messages[0]["content"]]) for _, messages in _requests(text)]

    def _ask(self, requests: list[tuple[str, Messages]]) -> None:
        replies = self._endpoint.reply(
            requests, _MAX_TOKENS, self.harness.cache.run.shard("journal")
        )
        self._replies = {m[0]["content"]: r for (_, m), r in zip(requests, replies, strict=True)}


def _requests(text: Text) -> list[tuple[str, Messages]]:
    request = text.item.case.conversation().for_completion()
    questions = (_QUESTION.format(request=request, text=_shown(text, p)) for p in text.item.pieces)
    name = f"the judge of {text.item.case.id or 'an answer'}"
    return [(name, [{"role": "user", "content": question}]) for question in questions]


def _shown(text: Text, piece: Piece) -> str:
    """Return the text to show the judge: the piece, or for a short span its whole sentence."""
    span = piece.span
    if piece.level == SPAN:
        span = next(sentence for sentence in text.item.sentences if overlaps(sentence, span))
    return text.answer[slice(*span)].strip()


def _verdict(reply: EndpointReply | InputError) -> float:
    """Return P(Yes) against No if the endpoint gives log-probabilities, otherwise 1 or 0."""
    if isinstance(reply, InputError):
        raise reply
    if (said := yes_or_no(without_reasoning(reply.text))) is None:
        raise GroundlingError("The judge answered neither Yes nor No.")
    yes, no = (
        sum(
            math.exp(log_p) for token, log_p in reply.first.items() if token.strip().lower() == word
        )
        for word in ("yes", "no")
    )
    # Where the reply opens with something else, such as `**`, the first token says nothing.
    return yes / (yes + no) if yes + no > 0.5 else float(said)
