"""The model as it is served: from a request to the work that it asks for, within the limits."""

import json
from collections.abc import Callable, Sized
from dataclasses import asdict, dataclass, replace

from groundling.conversation import Conversation, converse
from groundling.engines.tokenizer import EncodedPrompt
from groundling.guards.settings import GROUND, KINDS, RETRIEVE, Guard, Search, steering
from groundling.json_values import Row
from groundling.scoring.check import check_one
from groundling.scoring.setup import Setup
from groundling.serve.refusals import Refusal
from groundling.serve.requests import Chat, Check, Completion, GenerationBody, GuardOptions, Tracing
from groundling.serve.settings import Limits
from groundling.tracing.api import trace_prompt
from groundling.tracing.prompt import lay_out
from groundling.writers.local.grammar import Grammar
from groundling.writers.local.request import Request
from groundling.writers.local.sampler import Penalties, Sampling

_COMPLETION_TOKENS = 16  # OpenAI's default on that route
_COLDEST = 1e-4  # below this, a temperature or top_p is greedy; dividing by it could overflow
_MOST_DOCUMENTS = 1024


@dataclass(frozen=True)
class Service:
    setup: Setup
    name: str
    limits: Limits
    search: Search | None = None
    thinking: bool | None = None

    def describe(self) -> Row:
        return describe(self.setup, self.limits, self.search, upstream=False)

    def require_served(self, name: str | None) -> None:
        if name is not None and name not in (self.name, self.name.rpartition("/")[2]):
            message = f"This server has only the model {self.name!r}."
            raise Refusal(message, 404, "model", "model_not_found")

    def requests(self, body: Chat | Completion, guard: Guard | None) -> list[list[Request]]:
        """For each prompt, a request for each of its choices."""
        self.require_served(body.model)
        options, prompts = body.groundling, 1 if isinstance(body, Chat) else len(body.prompt)
        _within(prompts * body.n, self.limits.choices, "n", "choices")
        within_documents(options.context, "groundling.context")
        grammar = self._grammar(body) if isinstance(body, Chat) else None
        if isinstance(body, Chat):
            conversations = [self._conversation(body, grammar)]
            asked = [count for count in (body.max_tokens, body.max_completion_tokens) if count]
            tokens, top = min(asked, default=self.limits.new_tokens), body.top_logprobs
        else:
            conversations = [replace(converse(p, options.context), plain=True) for p in body.prompt]
            tokens = body.max_tokens or _COMPLETION_TOKENS
            top = body.logprobs or 0
        tokens = min(tokens, self.limits.new_tokens)
        encoded = list(map(self._encode, conversations))
        conversations = list(map(self.setup.find_evidence, conversations))
        bias = {int(token): value for token, value in body.logit_bias.items()}
        rest = (
            steering(guard, all(each.documents for each in conversations)),
            Penalties(body.presence_penalty, body.frequency_penalty, bias),
            body.stop,
            top,
            self.limits.prompt_tokens,
            grammar,
        )
        setup = self.setup.at(options.threshold)
        return [
            [Request(setup, asked, ids, _sampling(body, tokens, n), *rest) for n in range(body.n)]
            for asked, ids in zip(conversations, encoded, strict=True)
        ]

    def check(self, body: Check) -> Callable[[], Row]:
        self.require_served(body.model)
        within_documents(body.context, "context")
        writer = self.setup.model.name if body.writer == self.name else body.writer
        case = replace(body.case(), writer=writer)
        conversation, model = case.conversation(), self.setup.model
        any_window = bool(conversation.documents and self.setup.verification)
        if self.limits.prompt_tokens or not any_window:
            self._refuse_huge([*conversation.texts, body.answer], any_window)
            ids = model.tokenizer.encode_prompt(conversation).ids
            self._require_short(
                len(ids + model.tokenizer.encode_answer(body.answer)[0]), any_window
            )

        def work() -> Row:
            found = check_one(self.setup.at(body.threshold), case, body.evidence)
            return replace(found, model=self.name).to_dict()

        return work

    def trace(self, body: Tracing) -> Callable[[], Row]:
        self.require_served(body.model)
        model, context = self.setup.model, "\n\n".join(text.strip() for text in body.context)
        self._refuse_huge([context, body.query, body.lead])
        prompt = lay_out(
            model, context, body.query, body.subject, body.chat, body.lead, body.as_prompt
        )
        self._require_short(len(prompt.ids))
        _within(len(prompt.tail), self.limits.traced_tokens, "query", "tokens from the subject on")

        def work() -> Row:
            parts = body.query, body.subject, body.context, None, body.target, body.lead
            found = trace_prompt(model, *parts, as_prompt=body.as_prompt, chat=body.chat)
            return replace(found, model=self.name).to_dict()

        return work

    def _grammar(self, body: Chat) -> Grammar | None:
        schema = body.response_format.wanted if body.response_format else None
        tools = {each.name: each.parameters or {} for each in body.callable}
        if tools and not self.setup.model.tokenizer.is_chat:
            raise Refusal("Tools need a chat model, and this has no chat template.", param="tools")
        if schema is None and not tools:
            return None
        must_call = bool(tools) and body.tool_choice != "auto"
        return Grammar.of(self.setup.model, schema, tools, must_call, not body.parallel_tool_calls)

    def _conversation(self, body: Chat, grammar: Grammar | None) -> Conversation:
        """An answer that is held to a shape comes without thinking, unless that is asked for."""
        template: Row = dict(body.chat_template_kwargs)
        thinking = self.thinking
        if thinking is None and grammar and (grammar.answer or grammar.must_call):
            thinking = False
        if effort := body.reasoning_effort:
            thinking = effort not in ("none", "minimal")
            template |= {"reasoning_effort": effort} if thinking else {}
        if "enable_thinking" in template:
            thinking = bool(template.pop("enable_thinking"))
        functions = [each.model_dump(exclude_none=True) for each in body.callable]
        tools = [{"type": "function", "function": each} for each in functions]
        conversation = converse(body.messages, body.groundling.context)
        return replace(conversation, thinking=thinking, tools=tools, template=template)

    def _refuse_huge(self, texts: list[str], any_window: bool = False) -> None:
        self.setup.model.refuse_huge(texts, self.limits.prompt_tokens, any_window)

    def _encode(self, conversation: Conversation) -> EncodedPrompt:
        calls = [each.get("tool_calls") for each in conversation.messages]
        more = json.dumps([conversation.tools, conversation.template, *filter(None, calls)])
        self._refuse_huge([*conversation.texts, more])
        prompt = self.setup.model.tokenizer.encode_prompt(conversation)
        self._require_short(len(prompt.ids))
        return prompt

    def _require_short(self, tokens: int, any_window: bool = False) -> None:
        self.setup.model.require_room(0 if any_window else tokens)
        if (most := self.limits.prompt_tokens) and tokens > most:
            message = f"The prompt has {tokens} tokens, and this server's limit is {most}."
            raise Refusal(message, code="context_length_exceeded")


def describe(setup: Setup, limits: Limits, search: Search | None, *, upstream: bool) -> Row:
    """What a model's card says of this server."""
    levels = setup.without_model() if upstream else setup
    lacks = {GROUND: upstream, RETRIEVE: not search}
    return {
        "thresholds": {"plain": levels.level(), "with_context": levels.level(True)},
        "guards": [kind for kind in KINDS if not lacks.get(kind)],
        "limits": asdict(limits) | {"window": None if upstream else setup.model.window},
        "evidence": setup.has_model,
        "upstream": upstream,
    }


def guard_of(options: GuardOptions | None, limits: Limits, search: Search | None) -> Guard | None:
    if options is None:
        return None
    for name in "candidates", "searches":
        _within(getattr(options, name), getattr(limits, name), f"groundling.guard.{name}", name)
    return Guard(**options.model_dump(), search=search)


def within_documents(context: Sized, param: str) -> None:
    _within(len(context), _MOST_DOCUMENTS, param, "documents")


def _sampling(body: GenerationBody, tokens: int, choice: int) -> Sampling:
    greedy = any(value is not None and value < _COLDEST for value in (body.temperature, body.top_p))
    seed = None if body.seed is None else (body.seed + choice) % 2**63
    penalty = body.repetition_penalty
    if greedy:
        return Sampling(tokens, 0, repetition_penalty=penalty, seed=seed)
    return Sampling(tokens, body.temperature, body.top_k, body.top_p, penalty, seed)


def _within(count: int, limit: int, param: str, what: str) -> None:
    if count > limit:
        raise Refusal(f"That is {count} {what}, and this server's limit is {limit}.", param=param)
