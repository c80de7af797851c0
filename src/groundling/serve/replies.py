"""Answers in the shapes of OpenAI's two routes, whole or as a stream of chunks."""

import time
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from uuid import uuid4

from groundling.answer import Reasoning, Token
from groundling.engines.readings import Step
from groundling.json_values import Row
from groundling.serve.exchange import Update
from groundling.serve.metrics import Metrics
from groundling.serve.relay import news_of, repeat_in_delta
from groundling.serve.requests import Chat, Completion
from groundling.serve.service import Service
from groundling.text.calls import CallFilter
from groundling.writers.local.request import Request

_UNLIKELY = -9999.0  # OpenAI's stand-in for a log-probability that can't be given


class Responder:
    def __init__(
        self,
        body: Chat | Completion,
        requests: Sequence[Sequence[Request]],
        service: Service,
        metrics: Metrics,
    ) -> None:
        self._body, self._is_chat, self._metrics = body, isinstance(body, Chat), metrics
        self._tokenizer = requests[0][0].setup.model.tokenizer
        self._prompt_tokens, self._written = sum(len(alike[0].prompt.ids) for alike in requests), 0
        self._begun: set[int] = set()
        self._log, self._filters = service.log, dict[int, CallFilter]()
        if isinstance(body, Chat) and (calls := requests[0][0].prompt.calls):
            names = {each.name for each in body.callable}
            self._filters = {index: CallFilter(calls, names) for index in range(body.n)}
        prefix = "chatcmpl" if self._is_chat else "cmpl"
        self._head = {
            "id": f"{prefix}-{uuid4().hex}",
            "created": int(time.time()),
            "model": service.name,
        }
        metrics.prompt_tokens.inc(self._prompt_tokens)

    async def whole(self, updates: AsyncIterator[Update]) -> Row:
        parts, choices = defaultdict[int, list[Update]](list), {}
        async for update in updates:
            (own := parts[update.index]).append(update)
            if update.answer:
                update.events = [event for each in own for event in each.events]
                update.steps = [step for each in own for step in each.steps]
                choices[update.index] = self._choice(update, "message")
        return self._envelope([choices[index] for index in sorted(choices)], usage=self._usage)

    async def chunks(self, updates: AsyncIterator[Update]) -> AsyncIterator[Row]:
        counts = bool(self._body.stream_options and self._body.stream_options.include_usage)
        async for update in updates:
            usage = {"usage": None} if counts else {}
            chunk = self._envelope([self._choice(update, "delta")], **usage)
            yield repeat_in_delta(chunk, update.index) if update.answer else chunk
        if counts:
            yield self._envelope([], usage=self._usage)

    @property
    def _usage(self) -> Row:
        return {
            "prompt_tokens": self._prompt_tokens,
            "completion_tokens": self._written,
            "total_tokens": self._prompt_tokens + self._written,
        }

    def _envelope(self, choices: list[Row], **rest: Row | None) -> Row:
        kind = "chat.completion" + ".chunk" * self._body.stream
        named = {"object": kind if self._is_chat else "text_completion"}
        return {**self._head, **named, "choices": choices, **rest}

    def _choice(self, update: Update, key: str) -> Row:
        tokens = [event for event in update.events if isinstance(event, Token)]
        text = "".join(token.text for token in tokens)
        if update.answer:
            self._written += update.written
            self._metrics.count(update.answer, update.written)
            if self._log and update.conversation:
                self._log.add(update.answer, update.conversation, self._head["id"])
            scores = update.answer.to_dict()
        else:
            scores = news_of(update.events)
        choice: Row = {"index": update.index, "finish_reason": update.finish, "logprobs": None}
        if self._body.logprobs is not None and self._body.logprobs is not False:
            describe = self._chat_logprobs if self._is_chat else self._text_logprobs
            choice["logprobs"] = describe(list(zip(tokens, update.steps, strict=True)))
        if not self._is_chat:
            return {**choice, "text": text, "groundling": scores}
        message: Row = {} if update.index in self._begun else {"role": "assistant"}
        self._begun.add(update.index)
        if thought := "".join(e.text for e in update.events if isinstance(e, Reasoning)):
            message["reasoning_content"] = thought
        message |= self._said(update, text)
        if "tool_calls" in message and update.finish == "stop":
            choice["finish_reason"] = "tool_calls"
        return {**choice, key: message, "groundling": scores}

    def _said(self, update: Update, text: str) -> Row:
        """Tool calls come whole, at the end."""
        if not (held := self._filters.get(update.index)):
            return {"content": text}
        text = held.push(text)
        rest, found = held.finish() if update.answer else ("", [])
        if not found:
            return {"content": text + rest}
        calls = [
            {"id": uuid4().hex[:9], "type": "function", "function": call._asdict()}
            | ({"index": index} if self._body.stream else {})
            for index, call in enumerate(found)
        ]
        return {"content": text or None, "tool_calls": calls}

    def _chat_logprobs(self, tokens: list[tuple[Token, Step | None]]) -> Row:
        def entry(text: str, logprob: float) -> Row:
            return {"token": text, "logprob": logprob, "bytes": list(text.encode())}

        content = [
            entry(token.text, _logprob(step))
            | {"top_logprobs": [entry(*pair) for pair in self._alternatives(step)]}
            for token, step in tokens
        ]
        return {"content": content, "refusal": None}

    def _text_logprobs(self, tokens: list[tuple[Token, Step | None]]) -> Row:
        return {
            "tokens": [token.text for token, _ in tokens],
            "token_logprobs": [_logprob(step) for _, step in tokens],
            "top_logprobs": [dict(self._alternatives(step)) for _, step in tokens],
            "text_offset": [token.start for token, _ in tokens],
        }

    def _alternatives(self, step: Step | None) -> list[tuple[str, float]]:
        if step is None:
            return []
        after = [step.token]  # any token will do, to keep a leading space
        return [
            (self._tokenizer.detokenizer(after).push(token), max(logprob, _UNLIKELY))
            for token, logprob in step.alternatives
        ]


def _logprob(step: Step | None) -> float:
    return max(-step.surprisal, _UNLIKELY) if step else _UNLIKELY
