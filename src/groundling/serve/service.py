"""The model as it is served: from a request to the work that it asks for, within the limits."""

from collections.abc import Callable
from copy import copy
from dataclasses import asdict, dataclass, replace

from groundling.data.cases import Case
from groundling.engines.tokenizer import EncodedPrompt
from groundling.errors import GroundlingError, InputError, WindowError
from groundling.generation.request import Request
from groundling.generation.sampler import Penalties, Sampling
from groundling.guard import KINDS, RETRIEVE, Guard, Search
from groundling.runs import Row
from groundling.scoring.check import check_cases
from groundling.scoring.setup import Setup
from groundling.serve.refusals import Refusal
from groundling.serve.requests import Chat, Check, Completion, GenerationBody, GuardOptions, Tracing
from groundling.serve.settings import Limits
from groundling.text.conversation import Conversation, converse
from groundling.trace.jobs import trace_prompt
from groundling.trace.prompt import lay_out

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
        return {
            "thresholds": {"plain": self.setup.level(), "with_context": self.setup.level(True)},
            "guards": [kind for kind in KINDS if kind != RETRIEVE or self.search],
            "limits": asdict(self.limits) | {"window": self.setup.model.window},
        }

    def require_served(self, name: str | None) -> None:
        if name is not None and name not in (self.name, self.name.rpartition("/")[2]):
            message = f"This server has only the model {self.name!r}."
            raise Refusal(message, 404, "model", "model_not_found")

    def requests(self, body: Chat | Completion) -> list[list[Request]]:
        """For each prompt, a request for each of its choices."""
        self.require_served(body.model)
        options, prompts = body.groundling, 1 if isinstance(body, Chat) else len(body.prompt)
        _within(prompts * body.n, self.limits.choices, "n", "choices")
        _within(len(options.context), _MOST_DOCUMENTS, "groundling.context", "documents")
        if isinstance(body, Chat):
            conversations = [
                replace(converse(body.messages, options.context), thinking=self.thinking)
            ]
            asked = [count for count in (body.max_tokens, body.max_completion_tokens) if count]
            tokens, top = min(asked, default=self.limits.new_tokens), body.top_logprobs
        else:
            conversations = [replace(converse(p, options.context), plain=True) for p in body.prompt]
            tokens = body.max_tokens or min(_COMPLETION_TOKENS, self.limits.new_tokens)
            top = body.logprobs or 0
        _within(tokens, self.limits.new_tokens, "max_tokens", "new tokens")
        bias = {int(token): value for token, value in body.logit_bias.items()}
        rest = (
            self._guard(options.guard),
            Penalties(body.presence_penalty, body.frequency_penalty, bias),
            body.stop,
            top,
            self.limits.prompt_tokens,
        )
        setup, encoded = self._at(options.threshold), list(map(self._encode, conversations))
        return [
            [Request(setup, asked, ids, _sampling(body, tokens, n), *rest) for n in range(body.n)]
            for asked, ids in zip(conversations, encoded, strict=True)
        ]

    def check(self, body: Check) -> Callable[[], Row]:
        self.require_served(body.model)
        _within(len(body.context), _MOST_DOCUMENTS, "context", "documents")
        writer = self.setup.model.name if body.writer == self.name else body.writer
        case = Case(body.prompt, body.answer, body.context, body.system, writer, body.id)
        conversation, tokenizer = case.conversation(), self.setup.model.tokenizer
        size = len(
            tokenizer.encode_prompt(conversation).ids + tokenizer.encode_answer(body.answer)[0]
        )
        self._require_short(
            size, any_window=bool(conversation.documents and self.setup.verification)
        )

        def work() -> Row:
            (found,) = check_cases(self._at(body.threshold), [case], body.evidence)
            if isinstance(found, WindowError):
                raise Refusal(str(found), code="context_length_exceeded")
            if isinstance(found, GroundlingError):
                raise found
            return replace(found, model=self.name).to_dict()

        return work

    def trace(self, body: Tracing) -> Callable[[], Row]:
        self.require_served(body.model)
        model, context = self.setup.model, "\n\n".join(text.strip() for text in body.context)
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

    def _at(self, threshold: float | None) -> Setup:
        if threshold is None:
            return self.setup
        setup = copy(self.setup)
        setup.threshold = threshold
        return setup

    def _encode(self, conversation: Conversation) -> EncodedPrompt:
        prompt = self.setup.model.tokenizer.encode_prompt(conversation)
        self._require_short(len(prompt.ids))
        return prompt

    def _require_short(self, tokens: int, any_window: bool = False) -> None:
        try:
            self.setup.model.require_room(0 if any_window else tokens)
        except InputError as error:
            raise Refusal(str(error), code="context_length_exceeded") from None
        if (most := self.limits.prompt_tokens) and tokens > most:
            message = f"The prompt has {tokens} tokens, and this server's limit is {most}."
            raise Refusal(message, code="context_length_exceeded")

    def _guard(self, options: GuardOptions | None) -> Guard | None:
        if options is None:
            return None
        for name in "candidates", "searches":
            limit = getattr(self.limits, name)
            _within(getattr(options, name), limit, f"groundling.guard.{name}", name)
        return Guard(**options.model_dump(), search=self.search)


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
