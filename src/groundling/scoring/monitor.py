"""`Monitor`: a model and its probe."""

import logging
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, Self, TypedDict, Unpack

from groundling import defaults
from groundling.answer import Action, Answer, Event
from groundling.data.cases import Case
from groundling.data.search import Index
from groundling.engines.batching import Reader
from groundling.engines.decoding import Sampling, decode
from groundling.engines.hf import watching
from groundling.engines.hf.engine import parts_of, require_transformers, wrap
from groundling.engines.identity import Identity
from groundling.engines.loading import load_model
from groundling.engines.replay import token_budget
from groundling.errors import GroundlingError, InputError
from groundling.generation.guards import Writer, as_guard
from groundling.generation.sequence import Ending, Order
from groundling.guard import Guard
from groundling.probe.finding import open_probe, probe_for
from groundling.scoring.check import check_cases
from groundling.scoring.evidence import with_evidence
from groundling.scoring.setup import Setup, require_method
from groundling.scoring.watch import Rows
from groundling.text.conversation import Context, Prompt, as_documents, converse

logger = logging.getLogger(__name__)


class SamplingOptions(TypedDict, total=False):
    """What is left out comes from the model's generation config."""

    temperature: float | None
    top_k: int | None
    top_p: float | None
    repetition_penalty: float | None
    seed: int | None


Events = Generator[Event | Action, None, Answer]


class Stream(Iterator[Event | Action]):
    """An answer as it is written: tokens, and each sentence after its last token.

    Under a guard, a sentence's tokens come together, after any `Action` about it.
    """

    def __init__(self, events: Events) -> None:
        self._events = events
        self._answer: Answer | None = None

    def __next__(self) -> Event | Action:
        try:
            return next(self._events)
        except StopIteration as end:
            self._answer = self._answer or end.value
            raise StopIteration from None

    @property
    def answer(self) -> Answer:
        """The whole answer. What hasn't been written yet is written now."""
        for _ in self:
            pass
        if self._answer is None:
            raise GroundlingError("This stream was closed or failed, so it has no answer.")
        return self._answer

    def close(self) -> None:
        """Stop writing, and free the key-value cache."""
        self._events.close()


class Watched:
    """What `Monitor.watch` yields."""

    def __init__(self, rows: Rows) -> None:
        self._rows = rows

    @property
    def answers(self) -> list[Answer]:
        """An answer for each row of each `generate` call that has returned, in order."""
        self._rows.raise_failure()
        return list(self._rows.answers)


class Monitor:
    """Scores what a model writes, from the model's own states.

    `probe` is a file, a hub name or the name of a shipped probe; without it, the shipped probe for
    these weights is used. `threshold` replaces the probe's own levels for `flagged`.
    `grounding` is `head`, which is free, `contrast`, which runs a second row without the context,
    or `auto` for the probe's choice.
    """

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        *,
        probe: str | Path | None = None,
        threshold: float | None = None,
        grounding: str = "auto",
    ) -> None:
        if threshold is not None and not 0 <= threshold <= 1:
            raise InputError(f"The threshold is a risk, from 0 to 1, not {threshold}.")
        self._model = wrap(model, tokenizer)
        named = None if probe is None else open_probe(probe)
        self._probe = probe_for(Identity.of(self._model), named)
        self._setup = Setup(self._model, self._probe, threshold, grounding)
        self.model, self.tokenizer = model, tokenizer
        self._index = cache(Index.of)

    @classmethod
    def load(
        cls,
        model: str | Path = defaults.MODEL,
        *,
        probe: str | Path | None = None,
        threshold: float | None = None,
        grounding: str = "auto",
        device: str = "auto",
        dtype: str = "auto",
    ) -> Self:
        """Load a model by its hub name, from a folder, or from a GGUF file."""
        require_method(grounding)
        if probe is not None:
            open_probe(probe)  # fail now, rather than after a long download
        return cls(
            *parts_of(load_model(model, device, dtype)),
            probe=probe,
            threshold=threshold,
            grounding=grounding,
        )

    @property
    def threshold(self) -> float:
        """The risk above which a sentence is flagged. With a context, the probe has another."""
        return self._setup.level()

    def ask(
        self,
        prompt: Prompt,
        *,
        context: Context = None,
        system: str | None = None,
        max_new_tokens: int = defaults.MAX_NEW_TOKENS,
        evidence: bool = False,
        guard: str | Guard | None = None,
        **sampling: Unpack[SamplingOptions],
    ) -> Answer:
        """Write an answer, and score it. `evidence` takes a few more passes over the prompt.

        A `guard` repairs or withholds the sentences that are flagged.
        """
        return self.stream(
            prompt,
            context=context,
            system=system,
            max_new_tokens=max_new_tokens,
            evidence=evidence,
            guard=guard,
            **sampling,
        ).answer

    def stream(
        self,
        prompt: Prompt,
        *,
        context: Context = None,
        system: str | None = None,
        max_new_tokens: int = defaults.MAX_NEW_TOKENS,
        evidence: bool = False,
        guard: str | Guard | None = None,
        **sampling: Unpack[SamplingOptions],
    ) -> Stream:
        """Write an answer, and give out its tokens and sentences as they are scored.

        Evidence is found at the end, so only the stream's `answer` has it.
        """
        conversation = converse(prompt, context, system)
        encoded = self._model.codec.encode_prompt(conversation)
        if (guard := as_guard(guard)) and isinstance(guard.search, str | Path):
            guard = replace(guard, search=self._index(Path(guard.search).absolute()))
        order = Order(
            self._setup, conversation, encoded, Sampling(max_new_tokens, **sampling), guard
        )
        return Stream((self._write_guarded if guard else self._write)(order, evidence))

    def check(
        self,
        prompt: Prompt,
        text: str,
        *,
        context: Context = None,
        system: str | None = None,
        writer: str | None = None,
        evidence: bool = False,
    ) -> Answer:
        """Score text that exists already. `writer` names the model that wrote it, if known."""
        (result,) = self._check([Case(prompt, text, context, system, writer)], evidence)
        if isinstance(result, GroundlingError):
            raise result
        return result

    @contextmanager
    def watch(self, context: Context = None) -> Iterator[Watched]:
        """Score the model's `generate` calls inside the block, leaving their output as it is.

        `context` names the documents that the prompts hold already; it is never added to them.
        Grounding always comes from the head, as the contrast would add a row to your batch.
        """
        rows = Rows(self._setup, as_documents(context))
        with watching.watch(require_transformers(self._model, "watch"), self._probe.layers, rows):
            yield Watched(rows)
        rows.raise_failure()

    def _check(self, cases: list[Case], evidence: bool = False) -> list[Answer | GroundlingError]:
        return check_cases(self._setup, cases, evidence)

    def _write(self, order: Order, evidence: bool) -> Events:
        conversation, prompt, sampling = order.conversation, order.prompt, order.sampling
        model, bare = self._model, self._setup.bare(conversation)
        scorer = self._setup.scorer(prompt, conversation.documents)
        pieces, written = model.codec.detokenizer(prompt.ids), 0
        for reading in decode(
            model, prompt.ids, self._probe.layers, sampling, bare.ids if bare else None
        ):
            written += 1
            yield from scorer.push(pieces.push(reading.token), reading)
        yield from scorer.finish()
        if written == sampling.max_new_tokens:
            _explain(Ending.LIMIT, written)
        elif not model.fits(len(prompt.ids) + written + 1):
            _explain(Ending.WINDOW, written)
        answer = scorer.answer(model.name)
        return with_evidence(model, conversation, answer) if evidence else answer

    def _write_guarded(self, order: Order, evidence: bool) -> Events:
        model, writer = self._model, Writer(order)
        reader = Reader(model, self._probe.layers, token_budget(model))
        for item in writer:
            if isinstance(item, list):
                reader.finish(item)
            else:
                yield item
        _explain(writer.pen.ending, len(writer.pen.steps))
        conversation = writer.pen.order.conversation
        return with_evidence(model, conversation, writer.answer) if evidence else writer.answer


def _explain(ending: Ending | None, written: int) -> None:
    if ending is Ending.LIMIT:
        logger.info("The answer stopped at %d tokens; --max-new-tokens allows more.", written)
    elif ending is Ending.WINDOW:
        logger.warning("The answer stopped at %d tokens: the model's window is full.", written)
