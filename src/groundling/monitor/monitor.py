"""`Monitor`: a model and its probe."""

import logging
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self, TypedDict, Unpack

from groundling import defaults
from groundling.answer import Answer, Event
from groundling.errors import GroundlingError, InputError
from groundling.models import watching
from groundling.models.decoding import Sampling, decode
from groundling.models.identity import Identity
from groundling.models.loading import load_model
from groundling.models.model import LanguageModel
from groundling.models.prompts import EncodedPrompt
from groundling.models.readings import Reading
from groundling.monitor.checking import Case, check_cases
from groundling.monitor.scorer import Scorer
from groundling.probe.file import Probe
from groundling.probe.finding import open_probe, probe_for
from groundling.text.conversation import Context, Prompt, as_documents, converse
from groundling.text.pieces import Detokenizer

logger = logging.getLogger(__name__)


class SamplingOptions(TypedDict, total=False):
    """What is left out comes from the model's generation config."""

    temperature: float | None
    top_k: int | None
    top_p: float | None
    repetition_penalty: float | None
    seed: int | None


class Stream(Iterator[Event]):
    """An answer as it is written: tokens, and each sentence after its last token."""

    def __init__(self, events: Generator[Event, None, Answer]) -> None:
        self._events = events
        self._answer: Answer | None = None

    def __next__(self) -> Event:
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

    def __init__(self, rows: "_Rows") -> None:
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
    """

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        *,
        probe: str | Path | None = None,
        threshold: float | None = None,
    ) -> None:
        if threshold is not None and not 0 <= threshold <= 1:
            raise InputError(f"The threshold is a risk, from 0 to 1, not {threshold}.")
        self._model = LanguageModel(model, tokenizer)
        named = None if probe is None else open_probe(probe)
        self._probe = probe_for(Identity.of(self._model), named)
        self._threshold = threshold
        self.model, self.tokenizer = model, tokenizer
        if self._model.module.training:
            logger.warning("The model is in training mode, so dropout will blur its scores.")

    @classmethod
    def load(
        cls,
        model: str | Path = defaults.MODEL,
        *,
        probe: str | Path | None = None,
        threshold: float | None = None,
        device: str = "auto",
        dtype: str = "auto",
    ) -> Self:
        """Load a model by its hub name or from a folder."""
        if probe is not None:
            open_probe(probe)  # fail now, rather than after a long download
        loaded = load_model(model, device, dtype)
        return cls(loaded.module, loaded.codec.tokenizer, probe=probe, threshold=threshold)

    @property
    def threshold(self) -> float:
        """The risk above which a sentence is flagged."""
        return self._probe.calibration.threshold if self._threshold is None else self._threshold

    def ask(
        self,
        prompt: Prompt,
        *,
        context: Context = None,
        system: str | None = None,
        max_new_tokens: int = defaults.MAX_NEW_TOKENS,
        **sampling: Unpack[SamplingOptions],
    ) -> Answer:
        """Write an answer, and score it."""
        return self.stream(
            prompt, context=context, system=system, max_new_tokens=max_new_tokens, **sampling
        ).answer

    def stream(
        self,
        prompt: Prompt,
        *,
        context: Context = None,
        system: str | None = None,
        max_new_tokens: int = defaults.MAX_NEW_TOKENS,
        **sampling: Unpack[SamplingOptions],
    ) -> Stream:
        """Write an answer, and give out its tokens and sentences as they are scored."""
        encoded = self._model.codec.encode_prompt(converse(prompt, context, system))
        self._model.require_room(len(encoded.ids))
        return Stream(self._write(encoded, Sampling(max_new_tokens, **sampling)))

    def check(
        self,
        prompt: Prompt,
        text: str,
        *,
        context: Context = None,
        system: str | None = None,
        writer: str | None = None,
    ) -> Answer:
        """Score text that exists already. `writer` names the model that wrote it, if known."""
        (result,) = self._check([Case(prompt, text, context, system, writer)])
        if isinstance(result, GroundlingError):
            raise result
        return result

    @contextmanager
    def watch(self, context: Context = None) -> Iterator[Watched]:
        """Score the model's `generate` calls inside the block, leaving their output as it is.

        `context` names the documents that the prompts hold already; it is never added to them.
        """
        as_documents(context)
        rows = _Rows(self._model, self._probe, self._threshold)
        with watching.watch(self._model, self._probe.features.layers, rows):
            yield Watched(rows)
        rows.raise_failure()

    def _check(self, cases: list[Case]) -> list[Answer | GroundlingError]:
        return check_cases(self._model, self._probe, self._threshold, cases)

    def _write(self, prompt: EncodedPrompt, sampling: Sampling) -> Generator[Event, None, Answer]:
        model, scorer = self._model, Scorer(self._probe, self._threshold, prompt.thinking)
        pieces, written = model.codec.detokenizer(prompt.ids), 0
        for reading in decode(model, prompt.ids, self._probe.features.layers, sampling):
            written += 1
            yield from scorer.push(pieces.push(reading.token), reading)
        yield from scorer.finish()
        if written == sampling.max_new_tokens:
            logger.info("The answer stopped at %d tokens; --max-new-tokens allows more.", written)
        elif not model.fits(len(prompt.ids) + written + 1):
            logger.warning("The answer stopped at %d tokens: the model's window is full.", written)
        return scorer.answer(model.name)


class _Rows:
    """Listens to watched calls, with a scorer for each row."""

    def __init__(self, model: LanguageModel, probe: Probe, threshold: float | None) -> None:
        self.answers: list[Answer] = []
        self._model, self._probe, self._threshold = model, probe, threshold
        self._rows: list[tuple[Detokenizer, Scorer]] = []
        self._failure: GroundlingError | None = None

    def start(self, prompts: list[list[int]]) -> None:
        codec = self._model.codec
        self._rows = [
            (codec.detokenizer(ids), Scorer(self._probe, self._threshold, codec.is_thinking(ids)))
            for ids in prompts
        ]

    def push(self, row: int, reading: Reading) -> None:
        pieces, scorer = self._rows[row]
        scorer.push(pieces.push(reading.token), reading)

    def end(self) -> None:
        for _, scorer in self._rows:
            scorer.finish()
            self.answers.append(scorer.answer(self._model.name))

    def fail(self, error: GroundlingError) -> None:
        self._failure = error

    def raise_failure(self) -> None:
        if self._failure is not None:
            raise self._failure
