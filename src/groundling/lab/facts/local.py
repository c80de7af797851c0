"""A local model as a writer, which also shows its next-token probabilities."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from groundling.conversation import converse
from groundling.engines.base import Engine
from groundling.engines.identity import describe
from groundling.errors import InputError
from groundling.files.runs import Run
from groundling.lab.facts.writers import ChatPrompt
from groundling.text import reasoning
from groundling.writers.local.completion import complete, next_token_log_probabilities


class LocalModel:
    facts_a_shard = 32

    def __init__(self, model: Engine, thinking: bool = False) -> None:
        self._model, self._thinking = model, thinking
        self.name, self.is_chat = model.name, model.tokenizer.is_chat
        self.settings: dict[str, Any] = {"model": describe(model), "thinking": thinking}

    def write(
        self, requests: Sequence[ChatPrompt], max_tokens: int, run: Run
    ) -> list[str | InputError]:
        results: dict[int, str | InputError] = {}
        prompts: dict[int, tuple[list[int], str]] = {}
        for index, request in enumerate(requests):
            try:
                prompts[index] = self._encode(request, max_tokens)
            except InputError as error:
                results[index] = error
        indices = list(prompts)

        def reply(place: int, text: str) -> str:
            return reasoning.without_reasoning(prompts[indices[place]][1] + text)

        def is_enough(place: int, text: str) -> bool:
            return requests[indices[place]].is_enough(reply(place, text))

        texts = complete(self._model, [ids for ids, _ in prompts.values()], max_tokens, is_enough)
        results |= {indices[place]: reply(place, text) for place, text in enumerate(texts)}
        return [results[index] for index in range(len(requests))]

    def _encode(self, request: ChatPrompt, max_tokens: int) -> tuple[list[int], str]:
        """Return the prompt's ids, and the text with which the reply is prefilled."""
        tokenizer, conversation = self._model.tokenizer, converse(request.messages)
        if self.is_chat:
            thinking = self._thinking and not request.lead
            prompt = tokenizer.encode_prompt(replace(conversation, thinking=thinking))
            ids = prompt.ids + tokenizer.encode_answer(request.lead)[0]
            start = prompt.thinking.opening if prompt.thinking else request.lead
        else:
            text = "\n\n".join(filter(None, [conversation.for_completion(), request.lead]))
            ids, start = tokenizer.encode(text), request.lead
        self._model.require_room(len(ids), max_tokens)
        return ids, start

    def next_tokens(self, texts: Sequence[str]) -> Iterator[Tensor | InputError]:
        """Yield the next-token log-probabilities after each text, without a chat template."""
        prompts = [self._model.tokenizer.encode(text) for text in texts]
        fitting = [ids for ids in prompts if self._model.fits(len(ids) + 1)]
        found = next_token_log_probabilities(self._model, fitting)
        for ids in prompts:
            try:
                self._model.require_room(len(ids))
            except InputError as error:
                yield error
            else:
                yield next(found)

    def first_token(self, name: str) -> int:
        return self._model.tokenizer.first_token(name)

    def token_text(self, token: int) -> str:
        return self._model.tokenizer.decode([token])
