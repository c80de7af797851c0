"""Keep an answer to a JSON schema, or to a call of one of some tools, with llguidance."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from groundling.engines.base import Engine
from groundling.engines.tokenizer import EncodedPrompt
from groundling.errors import InputError, first_line, missing_extra

# Free white space would let a weak model write nothing else.
_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


@dataclass(frozen=True)
class Grammar:
    """Compiled once for a request. Its matchers are never advanced, only copied."""

    answer: Any | None  # of the text
    arguments: Mapping[str, Any]  # by tool
    must_call: bool
    one_call: bool

    @classmethod
    def of(
        cls,
        model: Engine,
        schema: Mapping[str, Any] | None,
        tools: Mapping[str, Mapping[str, Any]],
        must_call: bool = False,
        one_call: bool = False,
    ) -> Self:
        answer = None if schema is None else _matcher(model, schema, "The schema")
        arguments = {
            name: _matcher(model, {"type": "object", **each}, f"The parameters of {name}")
            for name, each in tools.items()
        }
        return cls(answer, arguments, must_call, one_call)


def _matcher(model: Engine, schema: Mapping[str, Any], what: str) -> Any:
    try:
        from llguidance import LLMatcher
    except ImportError:
        raise missing_extra("llguidance", "serve") from None
    laid_out = json.dumps({**schema, "x-guidance": {**_LAYOUT, "lenient": True}})
    grammar = f"start: /[ \\n]{{0,2}}/ body\nbody: %json {laid_out}"
    matcher = LLMatcher(model.grammar_vocabulary, grammar, log_level=0)
    if matcher.is_error():
        raise InputError(f"{what} can't be followed: {first_line(Exception(matcher.get_error()))}")
    return matcher


class Guide:
    """Follows one answer. Thinking is free, and so is the text until the model begins a call."""

    def __init__(self, model: Engine, grammar: Grammar, prompt: EncodedPrompt) -> None:
        self._model, self._grammar, self._calls = model, grammar, prompt.calls
        self._thinking, self._text = prompt.thinking, ""
        self._heads: dict[str, list[int]] = {}  # of the calls that are still open, what is left
        self._matcher: Any = None
        self._is_calling = self.is_done = False
        if not self._thinking:
            self._begin()

    def masked(self, scores: Tensor) -> Tensor:
        if not (self._heads or self._matcher):
            return scores
        allowed = torch.zeros(len(scores), dtype=torch.bool)
        if self._matcher:
            bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
            allowed = torch.from_numpy(np.unpackbits(bits, count=len(scores), bitorder="little"))
            self._require_sound()
        allowed[[tokens[0] for tokens in self._heads.values()]] = 1
        return scores.masked_fill(~allowed.bool().to(scores.device), -torch.inf)

    def push(self, token: int, text: str) -> None:
        self._text += text
        if self._thinking:
            if self._thinking.closing in self._text:
                self._begin()
        elif heads := {name: ids[1:] for name, ids in self._heads.items() if ids[0] == token}:
            self._heads, self._matcher = heads, None
            if whole := [name for name in heads if not heads[name]]:
                self._call(whole[0])
        elif self._matcher:
            self._heads = {}
            self._consume([token])
        elif self._calls and (head := self._calls.head.search(self._text)):
            self._join(head[1], self._text[head.end() :])

    def _begin(self) -> None:
        grammar, calls, self._thinking, self._text = self._grammar, self._calls, None, ""
        if grammar.answer and not grammar.must_call:
            self._matcher = grammar.answer.deep_copy()
        if calls and (grammar.must_call or grammar.answer):
            encode = self._model.tokenizer.encode_marked
            self._heads = {
                name: encode(f"{calls.before}{name}{calls.between.rstrip()}")
                for name in grammar.arguments
            }

    def _join(self, name: str, begun: str) -> None:
        """The model has opened a call by itself. Its last token may reach into the arguments."""
        self._text, tokens = "", self._model.grammar_vocabulary.tokenize_str(begun)
        matcher = self._grammar.arguments.get(name)
        if matcher and matcher.deep_copy().try_consume_tokens(tokens) == len(tokens):
            self._call(name)
            self._consume(tokens)

    def _call(self, name: str) -> None:
        self._heads, self._is_calling = {}, True
        self._matcher = self._grammar.arguments[name].deep_copy()

    def _consume(self, tokens: Sequence[int]) -> None:
        self._matcher.consume_tokens(list(tokens))
        self._require_sound()
        if self._matcher.is_stopped():
            grammar, self._matcher, self._text = self._grammar, None, ""
            goes_on = self._is_calling and not (grammar.must_call or grammar.one_call)
            self.is_done = not goes_on

    def _require_sound(self) -> None:
        if self._matcher.is_error():
            reason = first_line(Exception(self._matcher.get_error()))
            raise InputError(f"The schema can't be followed any further: {reason}")
