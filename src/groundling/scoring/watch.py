"""Score the rows of a user's own `generate` calls."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from groundling.answer import CONTEXT, Answer, DocumentSource
from groundling.conversation import Conversation, Message, converse
from groundling.engines.readings import Step
from groundling.engines.tokenizer import EncodedPrompt, Tokenizer
from groundling.errors import GroundlingError, InputError
from groundling.scoring.scorer import Scorer
from groundling.scoring.setup import Setup
from groundling.text.words import fold

logger = logging.getLogger(__name__)

_MARK = "turn0turn"


class _Template(NamedTuple):
    """What a chat template writes around the system message and the user's messages."""

    before_system: str
    after_system: str
    before_first: str  # where there is no system message, or the template's own
    before_later: str
    end: str

    @classmethod
    def of(cls, tokenizer: Tokenizer) -> "_Template | None":
        def around(*roles: str) -> list[str]:
            marked = converse([{"role": role, "content": _MARK} for role in roles])
            return tokenizer.decode(tokenizer.encode_prompt(marked).ids).split(_MARK)

        if tokenizer.is_chat:
            with suppress(InputError, ValueError):
                before_system, after_system, end = around("system", "user")
                before_first, _, before_later, _ = around("user", "assistant", "user")
                return cls(before_system, after_system, before_first, before_later, end)
        return None

    def messages_in(self, text: str) -> list[Message]:
        """The system message and the last of the user's; nothing if the text has another form."""
        messages = []
        if not text.startswith(self.before_first):
            if not text.startswith(self.before_system):
                return []
            system, _, text = text.removeprefix(self.before_system).partition(self.after_system)
            messages.append({"role": "system", "content": system})
        last = text.removeprefix(self.before_first).rpartition(self.before_later)[2]
        return [*messages, {"role": "user", "content": last.removesuffix(self.end)}]


class WatchedRows:
    """Listens to watched calls, with a scorer for each row."""

    def __init__(self, setup: Setup, documents: Sequence[str]) -> None:
        """Blank documents count in the others' numbers."""
        self.answers: list[Answer] = []
        self.needs_top_logprobs = setup.needs_top_logprobs
        self._setup, self._documents = (
            setup,
            {n: (text, fold(text)) for n, text in enumerate(documents) if text.strip()},
        )
        self._template = _Template.of(setup.model.tokenizer)
        self._rows: list[Scorer] = []
        self._failure: GroundlingError | None = None

    def start(self, prompts: list[list[int]]) -> None:
        tokenizer, self._rows = self._setup.model.tokenizer, []
        for ids in prompts:
            prompt = EncodedPrompt(ids, tokenizer.thinking_after(ids))
            self._rows.append(
                self._setup.scorer(prompt, self._conversation(ids), one_row=True, live=False)
            )

    def _conversation(self, prompt: list[int]) -> Conversation:
        """Recover a row's messages, with those of the named documents that it holds."""
        tokenizer = self._setup.model.tokenizer
        decoded = tokenizer.decode(prompt)
        text = fold(decoded) if self._documents else ""
        held = {n: each for n, (each, words) in self._documents.items() if words.strip() in text}
        if self._documents and not held:
            logger.warning("A watched prompt holds none of the context, so it has no grounding.")
        messages = self._template.messages_in(decoded) if self._template else []
        messages = messages or [{"role": "user", "content": tokenizer.plain(prompt)}]
        sources = [
            DocumentSource(n, CONTEXT, name=getattr(each, "name", None)) for n, each in held.items()
        ]
        named = Conversation(messages, [*held.values()], [], [*held], sources=sources)
        return self._setup.find_evidence(named)

    def push(self, row: int, step: Step) -> None:
        self._rows[row].push(step)

    def end(self) -> None:
        for scorer in self._rows:
            scorer.finish()
            self.answers.append(scorer.answer(self._setup.model.name))

    def fail(self, error: GroundlingError) -> None:
        self._failure = error

    def raise_failure(self) -> None:
        if self._failure is not None:
            raise self._failure
