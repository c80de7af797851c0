"""Score the rows of a user's own `generate` calls."""

import logging
from collections.abc import Sequence

from groundling.answer import Answer
from groundling.conversation import Conversation
from groundling.engines.readings import Step
from groundling.engines.tokenizer import EncodedPrompt
from groundling.errors import GroundlingError
from groundling.scoring.scorer import Scorer
from groundling.scoring.setup import Setup
from groundling.text.words import fold

logger = logging.getLogger(__name__)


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
        """With the documents that this row's prompt holds. Each row may have its own."""
        if not self._documents:
            return Conversation([], [], [])
        tokenizer = self._setup.model.tokenizer
        text = fold(tokenizer.decode(prompt))
        held = {n: each for n, (each, words) in self._documents.items() if words.strip() in text}
        if not held:
            logger.warning("A watched prompt holds none of the context, so it has no grounding.")
        message = {"role": "user", "content": tokenizer.plain(prompt)}
        return Conversation([message], list(held.values()), [], list(held))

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
