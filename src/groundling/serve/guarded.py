"""An upstream's guarded answer as updates for the `Responder`, with the upstream's own fields."""

from collections.abc import AsyncIterator, Iterator
from functools import partial

from groundling.answer import BROKEN, OBSERVER, PROBABILITIES, Action, Token
from groundling.errors import GroundlingError, NotScoredError
from groundling.guards.generation import Generation
from groundling.json_values import Row, row, rows
from groundling.scoring.verdict import require_scored
from groundling.serve.recorder import Recorder
from groundling.serve.refusals import explanation
from groundling.serve.replies import FILTERED, End, ReplyShape, Responder, Update, has_calls, summed
from groundling.text.calls import HERMES, CallFilter
from groundling.writers.events import Emitted
from groundling.writers.server.client import UpstreamError
from groundling.writers.server.draft import ServerDraft, run_async

_HEAD = "id", "created", "model", "system_fingerprint", "service_tier"
_REWRITTEN = "role", "content", "reasoning", "reasoning_content"  # of a message
_OURS = "index", "delta", "message", "logprobs", "finish_reason"  # of a choice
# The fields of a message that can't repeat withheld text, once annotations have been moved.
_HARMLESS = "refusal", "annotations", "tool_calls", "function_call", "reasoning_details"


class GuardedReply:
    """What a guard can't judge, it doesn't show: the notice stands for it, beside the error."""

    def __init__(
        self, generation: Generation[ServerDraft], notice: str, recorder: Recorder
    ) -> None:
        self._generation, self._notice, self._recorder = generation, notice, recorder
        self._first = generation.draft

    def responder(self, is_stream: bool) -> Responder:
        has_logprobs = bool(self._first.dialect.body.get("logprobs"))
        shape = ReplyShape(True, is_stream, has_logprobs, True, partial(CallFilter, HERMES, ()))
        return Responder(shape, self._head, self._usage, self._recorder)

    async def updates(self) -> AsyncIterator[Update]:
        generation, shown = self._generation, list[Emitted]()
        try:
            async for emitted in run_async(generation):
                shown.append(emitted)
                if not isinstance(emitted.event, Token | Action):
                    yield self._update(shown)
                    shown = []
        except Exception as error:
            if isinstance(error, UpstreamError) or not generation.draft.records:
                with self._recorder.failures():
                    raise
            notice = Token(
                f" {self._notice}" if generation.transcript.text else self._notice, 0, 0, 0
            )
            failure = error.reason if isinstance(error, NotScoredError) else BROKEN
            end = End(FILTERED, None, error=explanation(error), failure=failure)
            yield Update(0, [Emitted(notice)], end, has_tokens=False)
            return
        if shown:
            yield self._update(shown)
        yield self._update([], self._end())

    def _update(self, shown: list[Emitted], end: End | None = None) -> Update:
        draft = self._generation.draft
        has_tokens = PROBABILITIES in draft.scorer.signals and OBSERVER not in draft.scorer.signals
        is_plain = any(message.get("reasoning") for message in _messages(draft.records[:8]))
        return Update(0, shown, end, has_tokens, "reasoning" if is_plain else "reasoning_content")

    def _end(self) -> End:
        generation, draft = self._generation, self._generation.draft
        choices = [choice for record in draft.records for choice in rows(record.get("choices"))]
        reason = next(filter(None, (each.get("finish_reason") for each in choices[::-1])), "stop")
        if generation.withheld_data:
            reason = FILTERED
        elif generation.was_stopped:
            reason = "stop"
        answer = generation.answer
        is_whole = all(action.outcome != "withheld" for action in answer.actions)
        deltas = list(self._passed_on(answer.text, is_whole))
        fields = {k: v for each in choices for k, v in each.items() if is_whole and k not in _OURS}
        try:
            answer = require_scored(answer)
        except GroundlingError as error:
            return End(reason, None, error=str(error), deltas=deltas, fields=fields)
        return End(reason, answer, draft.conversation, len(answer.tokens), None, deltas, fields)

    def _passed_on(self, shown: str, is_whole: bool) -> Iterator[Row]:
        """The parts of the upstream's message that we don't write ourselves."""
        generation, draft = self._generation, self._generation.draft
        for message in _messages(draft.records):
            delta = {k: v for k, v in message.items() if v and k not in _REWRITTEN}
            if has_calls(delta) and (generation.withheld_data or generation.was_stopped):
                continue
            if not is_whole:
                delta = {name: value for name, value in delta.items() if name in _HARMLESS}
                if cited := delta.pop("annotations", None):
                    delta["annotations"] = list(_moved(rows(cited), draft.following.text, shown))
            if delta:
                yield delta

    def _head(self) -> Row:
        records = self._first.records
        return {key: record[key] for record in records[:2] for key in _HEAD if record.get(key)}

    def _usage(self, _: int) -> Row:
        each = [
            next((row(r["usage"]) for r in draft.records[::-1] if r.get("usage")), {})
            for draft in self._first.family
        ]
        return summed(each)


def _messages(records: list[Row]) -> Iterator[Row]:
    for record in records:
        for choice in rows(record.get("choices")):
            yield row(choice.get("delta") or choice.get("message"))


def _moved(annotations: list[Row], written: str, shown: str) -> Iterator[Row]:
    """Point each citation to its words in the shown text. Those of withheld words are dropped."""
    for annotation in annotations:
        cited = row(annotation.get("url_citation"))
        start, end = cited.get("start_index"), cited.get("end_index")
        words = written[start:end] if isinstance(start, int) and isinstance(end, int) else ""
        if words and (at := shown.find(words)) >= 0:
            place = {"start_index": at, "end_index": at + len(words)}
            yield annotation | {"url_citation": cited | place}
