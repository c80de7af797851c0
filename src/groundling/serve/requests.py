"""The bodies that the routes take. A field that would have no effect is refused, not ignored."""

import json
import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic_core import PydanticCustomError

from groundling.files.cases import Case
from groundling.guards.settings import KINDS, Guard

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
    "functions": [[]],
    "function_call": ["none", "auto"],
    "modalities": [["text"]],
    "service_tier": ["auto", "default"],
    "background": [False],
    "truncation": ["disabled"],
    "echo": [False],
    "suffix": [""],
    "best_of": [1],
}
# They would be arguments of transformers' own, and not variables of the template.
_RESERVED = re.compile(
    r"chat_template|conversations?|messages|tools|documents|tokenize\w*|padding|truncation|self"
    r"|max_length|return_\w+|add_generation_prompt|continue_final_message|(?:bos|eos)_token"
)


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


class Function(BaseModel):
    model_config = ConfigDict(strict=True)

    name: str = Field(pattern=r"^[\w.-]{1,64}$")
    description: str | None = None
    parameters: dict[str, Any] | None = Field(None, description="A JSON schema.")


class Tool(Body):
    type: Literal["function"]
    function: Function


class Format(Body):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: dict[str, Any] = Field({}, description="With the `schema` itself in it.")

    @model_validator(mode="after")
    def _has_schema(self) -> "Format":
        if self.type == "json_schema" and not isinstance(self.json_schema.get("schema"), dict):
            raise ValueError("`json_schema` needs a `schema`")
        return self

    @property
    def wanted(self) -> dict[str, Any] | None:
        return {"text": None, "json_object": {"type": "object"}}.get(
            self.type, self.json_schema.get("schema")
        )


class Labelled(Body):
    """Fields for the caller's own books. They change nothing, but some reach the log."""

    user: str | None = None
    metadata: dict[str, Any] = {}
    store: bool = False
    prompt_cache_key: str | None = None
    prompt_cache_retention: str | None = None
    safety_identifier: str | None = None


class Templated(Body):
    parallel_tool_calls: bool = True
    chat_template_kwargs: dict[str, str | bool | int | float] = Field(
        {}, max_length=16, description="Variables for the chat template, such as `enable_thinking`."
    )

    @model_validator(mode="after")
    def _names_only_variables(self) -> "Templated":
        for name in self.chat_template_kwargs:
            if not name.isidentifier() or _RESERVED.fullmatch(name):
                raise ValueError(f"`chat_template_kwargs` can't set {name!r:.40}")
        return self


class GenerationBody(Labelled):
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

    @model_validator(mode="after")
    def _is_consistent(self) -> "GenerationBody":
        if not all(0 < len(stop) <= _LONGEST_STOP for stop in self.stop):
            raise ValueError(f"Each `stop` must have 1 to {_LONGEST_STOP} characters")
        if self.stream_options and not self.stream:
            raise ValueError("`stream_options` needs `stream`")
        return self


class Chat(GenerationBody, Templated):
    messages: list[dict[str, Any]] = Field(min_length=1, max_length=4096)
    max_completion_tokens: Annotated[int, Field(ge=1)] | None = None
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=20)
    tools: list[Tool] = Field([], max_length=128)
    tool_choice: Literal["none", "auto", "required"] | Tool = "auto"
    response_format: Format | None = None
    reasoning_effort: str | None = Field(
        None, max_length=16, description="`none` or `minimal` switches thinking off."
    )

    @model_validator(mode="after")
    def _has_logprobs(self) -> "Chat":
        if self.top_logprobs and not self.logprobs:
            raise ValueError("`top_logprobs` needs `logprobs`")
        return self

    @model_validator(mode="after")
    def _has_its_tool(self) -> "Chat":
        if self.tool_choice not in ("none", "auto") and not self.callable:
            raise ValueError("`tool_choice` asks for a tool that `tools` doesn't have")
        return self

    @property
    def callable(self) -> list[Function]:
        """The tools that this answer may call."""
        choice, functions = self.tool_choice, [tool.function for tool in self.tools]
        if isinstance(choice, Tool):
            return [each for each in functions if each.name == choice.function.name]
        return [] if choice == "none" else functions


class Responses(Labelled, Templated):
    model: str | None = Field(None, description="The model that is served, if given.")
    groundling: Options = Options.model_validate({})
    input: str | list[dict[str, Any]] = Field(description="Text, or the whole conversation.")
    instructions: str | None = None
    max_output_tokens: Annotated[int, Field(ge=1)] | None = None
    temperature: float | None = None
    top_p: float | None = None
    tools: list[dict[str, Any]] = Field([], description="Functions only.")
    tool_choice: str | dict[str, Any] = "auto"
    text: dict[str, Any] = Field({}, description="Its `format` may ask for JSON.")
    reasoning: dict[str, Any] = Field({}, description="Its `effort` counts.")
    include: list[Literal["message.output_text.logprobs", "reasoning.encrypted_content"]] = []
    top_logprobs: int = Field(0, ge=0, le=20)
    stream: bool = False


class Completion(GenerationBody):
    prompt: Texts = Field(min_length=1, description="Text to go on from, or a list of texts.")
    logprobs: Annotated[int, Field(ge=0, le=20)] | None = None


class Check(Scoring):
    prompt: Annotated[
        list[dict[str, Any]] | dict[str, Any],
        BeforeValidator(lambda p: [{"role": "user", "content": p}] if isinstance(p, str) else p),
    ] = Field(max_length=4096, description="Text, chat messages, or a request of any protocol.")
    answer: str
    system: str | None = None
    id: str | int | None = None
    writer: str | None = Field(None, description="The name of the model that wrote the answer.")
    model: str | None = Field(None, description="The model that is served, if given.")

    def case(self) -> Case:
        return Case(self.prompt, self.answer, self.context, self.system, self.writer, self.id)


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


class Upload(Body):
    name: str = Field(min_length=1, max_length=255, description="Only its ending counts.")
    content: str = Field(description="The file's bytes, in Base64.")
