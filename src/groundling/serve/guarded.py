"""A guarded answer of the upstream, in the upstream's own envelope."""

from collections.abc import AsyncIterator
from copy import deepcopy

from groundling.answer import Action, Reasoning, Sentence, Token
from groundling.errors import GroundlingError
from groundling.guards.server import GuardedAsking
from groundling.json_values import Row, row, rows
from groundling.protocols.dialects import FIELD
from groundling.serve.relay import Keep, failure, news_of, repeat_in_delta, scores_of
from groundling.text.calls import HERMES, CallFilter
from groundling.writers.server.client import UpstreamError, UpstreamReply


class GuardedReply:
    """What a guard can't judge, it doesn't show: the notice stands for it, beside the error."""

    def __init__(
        self, asking: GuardedAsking, reply: UpstreamReply, notice: str, keep: Keep
    ) -> None:
        self._asking, self._reply, self._notice, self._keep = asking, reply, notice, keep
        self._scores: Row = {}

    async def whole(self) -> Row:
        text = "".join([delta.get("content", "") async for delta, _ in self._deltas()])
        record = deepcopy(self._asking.chosen.records[-1])
        self._asking.chosen.dialect.restore(record)
        if not (choices := rows(record.get("choices"))):
            return record | {FIELD: self._scores}
        choice, message = choices[0], row(choices[0].get("message"))
        if text != message.get("content"):
            choice |= {"logprobs": None} if choice.get("logprobs") else {}
            message["content"] = text or None
        if self._asking.was_stopped:
            choice["finish_reason"] = "stop"
            message.pop("tool_calls", None)
        choice[FIELD] = self._scores
        return record | ({"usage": usage} if (usage := self._usage) else {})

    async def chunks(self) -> AsyncIterator[Row]:
        opening = {"role": "assistant"}
        async for delta, news in self._deltas():
            yield self._chunk(opening | delta, news)
            opening = {}
        choices = [c for each in self._asking.chosen.records for c in rows(each.get("choices"))]
        reasons = [each["finish_reason"] for each in choices if each.get("finish_reason")]
        for choice in () if self._asking.was_stopped else choices:
            if calls := row(choice.get("delta")).get("tool_calls"):
                yield self._chunk(opening | {"tool_calls": calls}, news_of([]))
                opening = {}
        reason = reasons[-1] if reasons and not self._asking.was_stopped else "stop"
        yield repeat_in_delta(self._chunk(opening, self._scores, reason), 0)
        if usage := self._usage:
            yield self._chunk({}, {}) | {"choices": [], "usage": usage}

    async def _deltas(self) -> AsyncIterator[tuple[Row, Row]]:
        asking, prose, waiting, shown = self._asking, CallFilter(HERMES), [], ""
        try:
            async for event, _ in asking.events(self._reply):
                if isinstance(event, Reasoning):
                    yield {"reasoning_content": event.text}, news_of([])
                    continue
                waiting.append(event)
                if isinstance(event, Sentence):
                    text = prose.push("".join(e.text for e in waiting if isinstance(e, Token)))
                    shown += text
                    yield {"content": text}, self._scored(waiting)
                    waiting = []
            text = prose.push("".join(e.text for e in waiting if isinstance(e, Token)))
            if text := text + prose.finish()[0]:
                yield {"content": text}, self._scored(waiting)
            answer, asked = asking.answer, asking.chosen.following.scored.asked
            self._scores = scores_of(answer, asked)
            self._keep((answer, asked), asking.chosen.records[0].get("id"))
        except Exception as error:
            self._keep(None, None)
            if isinstance(error, UpstreamError) or not asking.chosen.records:
                raise
            self._scores = failure(error)
            asking.was_stopped |= not isinstance(error, GroundlingError)
            if any(d.text for r in asking.chosen.records for d in asking.chosen.dialect.deltas(r)):
                yield {"content": "" if self._notice in shown else self._notice}, news_of([])

    def _scored(self, events: list[Token | Sentence | Action]) -> Row:
        has_tokens = self._asking.chosen.following.scored.has_probabilities
        return news_of([event for event in events if has_tokens or not isinstance(event, Token)])

    def _chunk(self, delta: Row, scores: Row, reason: str | None = None) -> Row:
        first = self._asking.attempts[0].records[0]
        head: Row = {key: first[key] for key in ("id", "created", "model") if key in first}
        choice = {"index": 0, "delta": delta, "finish_reason": reason, FIELD: scores}
        return {**head, "object": "chat.completion.chunk", "choices": [choice]}

    @property
    def _usage(self) -> Row:
        """Of all attempts, since each is paid for."""
        each = [
            next((row(r["usage"]) for r in attempt.records[::-1] if r.get("usage")), {})
            for attempt in self._asking.attempts
        ]
        counts = [name for name, value in each[0].items() if isinstance(value, int)]
        return each[0] | {name: sum(usage.get(name) or 0 for usage in each) for name in counts}
