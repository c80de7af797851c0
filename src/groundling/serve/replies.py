"""Write answers in the shapes of OpenAI's two routes, whole or as a stream of chunks.

It serves every answer that we put together: a local model's, and an upstream's under a guard.
"""

from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass, field, replace
from uuid import uuid4

from groundling.answer import Action, Answer, Event, Reasoning, Sentence, Token, plain
from groundling.conversation import Conversation
from groundling.engines.readings import Step
from groundling.files.exchanges import NO_SIGNAL
from groundling.json_values import Row, row, rows
from groundling.protocols.dialects import FIELD
from groundling.serve.outcome import Outcome
from groundling.serve.recorder import Recorder
from groundling.text.calls import CallFilter
from groundling.writers.events import Emitted

FILTERED = "content_filter"  # the `finish_reason` of an answer whose data was withheld

_UNLIKELY = -9999.0  # OpenAI's stand-in for a log-probability that can't be given
_KINDS = {"tokens": Token, "sentences": Sentence, "actions": Action}


@dataclass(frozen=True)
class End:
    """How a choice ended. It has an answer, or else the reason why it has no scores."""

    reason: str
    answer: Answer | None
    conversation: Conversation | None = None  # with what a guard added
    written: int = 0  # tokens
    error: str | None = None
    deltas: Sequence[Row] = ()  # the writer's own further parts of the message, such as its calls
    fields: Row = field(default_factory=dict)  # and of the choice
    failure: str = NO_SIGNAL  # the kind of `error`

    def recorded(self, recorder: Recorder, head: Row, choice: int = 0) -> Row:
        """Record it, and return what the reply holds in our field."""
        answer, text = self.answer, "" if self.answer else recorder.written()
        about = head.get("id"), str(head.get("model") or "upstream"), choice, self.written
        recorder.add(Outcome(answer, self.conversation, text, self.failure, self.error, *about))
        return answer.to_dict() if answer else {"error": self.error}


@dataclass(frozen=True)
class Update:
    """What is new in one choice."""

    index: int
    shown: Sequence[Emitted] = ()
    end: End | None = None
    has_tokens: bool = True  # there are scores for each token
    thinking_key: str = "reasoning_content"


@dataclass(frozen=True)
class ReplyShape:
    """What the client asked the reply to look like."""

    is_chat: bool
    is_stream: bool
    has_logprobs: bool
    ends_with_usage: bool  # a stream does
    call_filter: Callable[[], CallFilter] | None = None  # finds the calls in an answer's text


class Responder:
    """`head` gives a reply's `id` and the like. `usage` is given the tokens that were written."""

    def __init__(
        self,
        shape: ReplyShape,
        head: Callable[[], Row],
        usage: Callable[[int], Row],
        recorder: Recorder,
    ) -> None:
        self._shape, self._head, self._usage, self._recorder = shape, head, usage, recorder
        self._written, self._begun = 0, set[int]()
        self._filters = defaultdict[int, CallFilter](shape.call_filter)

    async def whole(self, updates: AsyncIterator[Update]) -> Row:
        shown, choices = defaultdict[int, list[Emitted]](list), {}
        async for update in updates:
            shown[update.index] += update.shown
            if update.end:
                choice = self._choice(replace(update, shown=shown[update.index]), "message")
                for delta in update.end.deltas:
                    choice["message"] |= delta
                if choice.get("message", {}).keys() & {"tool_calls", "function_call", "refusal"}:
                    choice["message"]["content"] = choice["message"]["content"] or None
                choices[update.index] = choice
        reply = self._envelope([choices[index] for index in sorted(choices)])
        return reply | {"usage": usage} if (usage := self._usage(self._written)) else reply

    async def chunks(self, updates: AsyncIterator[Update]) -> AsyncIterator[Row]:
        more = {"usage": None} if self._shape.ends_with_usage else {}
        async for update in updates:
            for delta in update.end.deltas if update.end else ():
                choice = self._choice(Update(update.index), "delta")
                yield self._envelope([choice | {"delta": choice["delta"] | delta}]) | more
            chunk = self._envelope([self._choice(update, "delta")]) | more
            yield repeat_in_delta(chunk, update.index) if update.end else chunk
        if self._shape.ends_with_usage and (usage := self._usage(self._written)):
            yield self._envelope([]) | {"usage": usage}

    def _envelope(self, choices: list[Row]) -> Row:
        kind = "chat.completion.chunk" if self._shape.is_stream else "chat.completion"
        named = {"object": kind if self._shape.is_chat else "text_completion"}
        return {**self._head(), **named, "choices": choices}

    def _choice(self, update: Update, key: str) -> Row:
        end, events = update.end, [event for event, _ in update.shown]
        tokens = [(event, step) for event, step in update.shown if isinstance(event, Token)]
        text = "".join(token.text for token, _ in tokens)
        choice: Row = {"index": update.index, "finish_reason": end and end.reason, "logprobs": None}
        choice[FIELD] = (
            self._result(end, update.index) if end else news_of(events, update.has_tokens)
        )
        if self._shape.has_logprobs and update.has_tokens:
            choice["logprobs"] = (_chat_logprobs if self._shape.is_chat else _text_logprobs)(tokens)
        if not self._shape.is_chat:
            return {**choice, "text": text}
        message: Row = {} if update.index in self._begun else {"role": "assistant"}
        self._begun.add(update.index)
        if thought := "".join(each.text for each in events if isinstance(each, Reasoning)):
            message[update.thinking_key] = thought
        message |= self._said(update, text)
        if "tool_calls" in message and choice["finish_reason"] == "stop":
            choice["finish_reason"] = "tool_calls"
        return {**(end.fields if end else {}), **choice, key: message}

    def _result(self, end: End, choice: int) -> Row:
        self._written += end.written
        return end.recorded(self._recorder, self._head(), choice)

    def _said(self, update: Update, text: str) -> Row:
        """Tool calls come whole, at the end."""
        if not self._shape.call_filter:
            return {"content": text}
        held = self._filters[update.index]
        text = held.push(text)
        if not update.end or any(map(has_calls, update.end.deltas)):
            return {"content": text}
        rest, found = held.finish()
        if not found:
            return {"content": text + rest}
        calls = [
            {"id": uuid4().hex[:9], "type": "function", "function": call._asdict()}
            | ({"index": index} if self._shape.is_stream else {})
            for index, call in enumerate(found)
        ]
        return {"content": text or None, "tool_calls": calls}


def summed(usages: Sequence[Row]) -> Row:
    """Add up the counts of several attempts, since each is paid for."""
    counts = [name for name, value in usages[0].items() if isinstance(value, int)]
    return usages[0] | {name: sum(each.get(name) or 0 for each in usages) for name in counts}


def has_calls(delta: Row) -> bool:
    return bool(delta.get("tool_calls") or delta.get("function_call"))


def news_of(events: Sequence[Event | Action], has_tokens: bool = True) -> Row:
    """What a chunk of a stream holds in our field, until the whole result is there."""
    news = {
        name: [plain(e) for e in events if isinstance(e, kind)] for name, kind in _KINDS.items()
    }
    return news if has_tokens else news | {"tokens": []}


def repeat_in_delta(record: Row, choice: int) -> Row:
    """OpenAI's stream helper keeps only what comes in a `delta`, and gives it in the message."""
    for each in rows(record.get("choices")):
        if each.get("index", 0) == choice and "delta" in each and FIELD in each:
            each["delta"] = row(each["delta"]) | {FIELD: each[FIELD]}
    return record


def _chat_logprobs(tokens: list[tuple[Token, Step | None]]) -> Row:
    def entry(text: str, logprob: float) -> Row:
        return {"token": text, "logprob": logprob, "bytes": list(text.encode())}

    content = [
        entry(token.text, _logprob(step))
        | {"top_logprobs": [entry(*pair) for pair in _alternatives(step)]}
        for token, step in tokens
    ]
    return {"content": content, "refusal": None}


def _text_logprobs(tokens: list[tuple[Token, Step | None]]) -> Row:
    return {
        "tokens": [token.text for token, _ in tokens],
        "token_logprobs": [_logprob(step) for _, step in tokens],
        "top_logprobs": [dict(_alternatives(step)) for _, step in tokens],
        "text_offset": [token.start for token, _ in tokens],
    }


def _alternatives(step: Step | None) -> list[tuple[str, float]]:
    return [(text, max(log_p, _UNLIKELY)) for text, log_p in step.alternatives] if step else []


def _logprob(step: Step | None) -> float:
    return max(-step.surprisal, _UNLIKELY) if step and step.seen else _UNLIKELY
