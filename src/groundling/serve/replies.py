"""Answers in the shapes of OpenAI's two routes, whole or as a stream of chunks."""

import json
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from uuid import uuid4

from groundling.answer import Action, Reasoning, Sentence, Token, plain
from groundling.engines.readings import Step
from groundling.errors import GroundlingError
from groundling.generation.request import Request
from groundling.runs import Row
from groundling.serve.exchange import Update
from groundling.serve.metrics import Metrics
from groundling.serve.refusals import Refusal
from groundling.serve.requests import Chat, Completion

_UNLIKELY = -9999.0  # OpenAI's stand-in for a log-probability that can't be given
_KINDS = {"tokens": Token, "sentences": Sentence, "actions": Action}


class Responder:
    def __init__(
        self,
        body: Chat | Completion,
        requests: Sequence[Sequence[Request]],
        name: str,
        metrics: Metrics,
    ) -> None:
        self._body, self._is_chat, self._metrics = body, isinstance(body, Chat), metrics
        self._tokenizer = requests[0][0].setup.model.tokenizer
        self._prompt_tokens, self._written = sum(len(alike[0].prompt.ids) for alike in requests), 0
        self._begun: set[int] = set()
        prefix = "chatcmpl" if self._is_chat else "cmpl"
        self._head = {"id": f"{prefix}-{uuid4().hex}", "created": int(time.time()), "model": name}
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

    async def chunks(self, updates: AsyncIterator[Update]) -> AsyncIterator[str]:
        """Server-sent events. The status has gone out already, so an error is one of them."""
        counts = bool(self._body.stream_options and self._body.stream_options.include_usage)
        try:
            async for update in updates:
                usage = {"usage": None} if counts else {}
                yield _event(self._envelope([self._choice(update, "delta")], **usage))
        except (Refusal, GroundlingError) as error:
            yield _event(Refusal.of(error).body())
            return
        if counts:
            yield _event(self._envelope([], usage=self._usage))
        yield "data: [DONE]\n\n"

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
            scores = update.answer.to_dict()
        else:
            scores = {
                name: [plain(event) for event in update.events if isinstance(event, kind)]
                for name, kind in _KINDS.items()
            }
        choice: Row = {"index": update.index, "finish_reason": update.finish, "logprobs": None}
        if self._body.logprobs is not None and self._body.logprobs is not False:
            describe = self._chat_logprobs if self._is_chat else self._text_logprobs
            choice["logprobs"] = describe(list(zip(tokens, update.steps, strict=True)))
        if not self._is_chat:
            return {**choice, "text": text, "groundling": scores}
        message = {} if update.index in self._begun else {"role": "assistant"}
        self._begun.add(update.index)
        if thought := "".join(e.text for e in update.events if isinstance(e, Reasoning)):
            message["reasoning_content"] = thought
        return {**choice, key: {**message, "content": text}, "groundling": scores}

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


def _event(record: Row) -> str:
    return f"data: {json.dumps(record, separators=(',', ':'))}\n\n"
