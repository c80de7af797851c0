"""The bodies that the routes take. A field that would have no effect is refused, not ignored."""

import json
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic_core import PydanticCustomError

from groundling.guard import KINDS, Guard

Texts = Annotated[list[str], BeforeValidator(lambda one: [one] if isinstance(one, str) else one)]
Documents = Annotated[
    list[str | dict[str, str | int]],
    BeforeValidator(lambda one: [one] if isinstance(one, str | dict) else one),
]
Risk = Annotated[float, Field(ge=0, le=1)]
Penalty = Annotated[float, Field(ge=-2, le=2)]
_LONGEST_STOP = 256

# OpenAI's parameters that work here only with a value that asks for nothing.
_NEUTRAL: dict[str, list[Any]] = {
    "tools": [[]],
    "functions": [[]],
    "tool_choice": ["none", "auto"],
    "function_call": ["none", "auto"],
    "parallel_tool_calls": [False, True],
    "response_format": [{"type": "text"}],
    "modalities": [["text"]],
    "service_tier": ["auto", "default"],
    "store": [False],
    "metadata": [{}],
    "echo": [False],
    "suffix": [""],
    "best_of": [1],
}


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        try:
            json.dumps(given, ensure_ascii=False).encode()
        except (UnicodeEncodeError, RecursionError):
            raise PydanticCustomError("text", "It isn't valid Unicode, or is too deep") from None
        return {
            name: value
            for name, value in given.items()
            if value is not None and value not in _NEUTRAL.get(name, ())
        }


class GuardOptions(Body):
    kind: str = Field(max_length=99, description=f"{', '.join(KINDS)}; several with commas.")
    candidates: int = Field(Guard.candidates, description="Sentences that best-of draws.")
    searches: int = Field(Guard.searches, description="The most that retrieve makes.")
    strength: float = Field(Guard.strength, description="How hard ground pushes.")
    notice: str = Field(Guard.notice, max_length=500, description="Stands for a withheld sentence.")


class Scoring(Body):
    context: Documents = Field(
        [], description="A document, or a list of them: text, or `text` with an `id` or `source`."
    )
    evidence: bool = Field(False, description="Find the context behind each sentence.")
    threshold: Risk | None = Field(None, description="Flag above this, not the probe's level.")


class Options(Scoring):
    guard: Annotated[
        GuardOptions | None, BeforeValidator(lambda g: {"kind": g} if isinstance(g, str) else g)
    ] = Field(None, description="A guard's name, or an object with its settings.")


class StreamOptions(Body):
    include_usage: bool = False


class GenerationBody(Body):
    model: str | None = Field(None, description="The model that is served, if given.")
    groundling: Options = Options.model_validate({})
    max_tokens: Annotated[int, Field(ge=1)] | None = None
    n: int = Field(1, ge=1)
    stop: Texts = Field([], max_length=16)
    seed: int | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    top_k: Annotated[int, Field(ge=0, le=2**31)] | None = None
    repetition_penalty: Annotated[float, Field(ge=0.1, le=10)] | None = None
    presence_penalty: Penalty = 0
    frequency_penalty: Penalty = 0
    logit_bias: dict[
        Annotated[str, Field(pattern=r"^[0-9]{1,9}$")], Annotated[float, Field(ge=-100, le=100)]
    ] = Field({}, max_length=1024)
    stream: bool = False
    stream_options: StreamOptions | None = None
    user: str | None = Field(None, description="The caller's own label. It isn't kept.")

    @model_validator(mode="after")
    def _is_consistent(self) -> "GenerationBody":
        if not all(0 < len(stop) <= _LONGEST_STOP for stop in self.stop):
            raise ValueError(f"Each `stop` must have 1 to {_LONGEST_STOP} characters")
        if self.stream_options and not self.stream:
            raise ValueError("`stream_options` needs `stream`")
        return self


class Chat(GenerationBody):
    messages: list[dict[str, Any]] = Field(min_length=1, max_length=4096)
    max_completion_tokens: Annotated[int, Field(ge=1)] | None = None
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=20)

    @model_validator(mode="after")
    def _has_logprobs(self) -> "Chat":
        if self.top_logprobs and not self.logprobs:
            raise ValueError("`top_logprobs` needs `logprobs`")
        return self


class Completion(GenerationBody):
    prompt: Texts = Field(min_length=1, description="Text to go on from, or a list of texts.")
    logprobs: Annotated[int, Field(ge=0, le=20)] | None = None


class Check(Scoring):
    prompt: Annotated[
        list[dict[str, Any]],
        BeforeValidator(lambda p: [{"role": "user", "content": p}] if isinstance(p, str) else p),
    ] = Field(max_length=4096, description="Text, or chat messages.")
    answer: str
    system: str | None = None
    id: str | int | None = None
    writer: str | None = Field(None, description="The name of the model that wrote the answer.")
    model: str | None = Field(None, description="The model that is served, if given.")


class Tracing(Body):
    query: str = Field(description="Text to go on from, or a question.")
    subject: str = Field(description="The query's words to corrupt.")
    context: Texts = Field([], description="A document, or a list of them.")
    target: str | None = Field(None, max_length=500, description="Measure its first token.")
    lead: str = Field("", description="The answer's start, before the target.")
    chat: bool | None = Field(
        None, description="Use the chat template; by default, for a question."
    )
    as_prompt: bool = Field(False, description="Lay it out as for an answer, whatever its form.")
    model: str | None = Field(None, description="The model that is served, if given.")
