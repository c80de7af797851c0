"""`Monitor`: a writer, a probe and a verifier, put together."""

import asyncio
import logging
import threading
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypedDict, Unpack

from groundling import defaults
from groundling.answer import Action, Answer, Event
from groundling.conversation import Context, Conversation, Prompt, converse, listed_documents
from groundling.engines.base import Engine
from groundling.engines.loading import load_model, wrap
from groundling.errors import GroundlingError, InputError
from groundling.files.cases import COLUMNS, Case
from groundling.files.records import records_of
from groundling.guards.generation import Generation
from groundling.guards.search import Index
from groundling.guards.settings import Guard, as_guard, steering
from groundling.probes.finding import open_probe, probe_for
from groundling.probes.table import Probe
from groundling.scoring.check import check_one, check_records, require_model_for
from groundling.scoring.evidence import with_evidence
from groundling.scoring.observer import server_scorer
from groundling.scoring.setup import Setup, portable_probe, require_method
from groundling.scoring.verdict import require_scored
from groundling.scoring.watch import WatchedRows
from groundling.support.loading import NONE, VerifierLoader, require_verifier
from groundling.tracing.result import Trace
from groundling.tracing.settings import Mask, TraceOptions
from groundling.writers.events import Emitted, Ending
from groundling.writers.local.candidate import Candidate
from groundling.writers.local.request import Request
from groundling.writers.local.sampler import Sampling
from groundling.writers.local.sequence import run
from groundling.writers.server.following import ServerScoring

if TYPE_CHECKING:
    from groundling.writers.server.writer import ServerWriter

logger = logging.getLogger(__name__)

AUTO = "auto"
_ALL_THINKING = (
    "No answer: all %d tokens were thinking. Raise --max-new-tokens, or add --thinking off."
)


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

    def __init__(self, rows: WatchedRows) -> None:
        self._rows = rows

    @property
    def answers(self) -> list[Answer]:
        """An answer for each row of each `generate` call that has returned, in order."""
        self._rows.raise_failure()
        return list(self._rows.answers)


def require_threshold(threshold: float | None) -> None:
    if threshold is not None and not 0 <= threshold <= 1:
        raise InputError(f"The threshold is a risk, from 0 to 1, not {threshold}.")


class Monitor:
    """Scores what a model writes, from the model's own states and by the verifier.

    With `model` None there is only the verifier, for answers that exist already.

    `probe` is a file, a hub name or the name of a shipped probe; without it, the shipped probe for
    these weights is used, or else `portable`. `threshold` replaces its levels for `flagged`.
    `grounding` is `head`, which is free, `contrast`, which runs a second row without the context,
    or `auto` for the probe's choice. `verifier` judges each sentence against the evidence: `fast`,
    an entailment model's hub name or folder, or `none`. `prefix_cache` is the megabytes in which a
    model that `load` loaded keeps what it has read of recent prompts.
    """

    def __init__(
        self,
        model: Any,
        tokenizer: Any = None,
        *,
        probe: str | Path | None = None,
        threshold: float | None = None,
        grounding: str = "auto",
        verifier: str | Path | None = None,
        prefix_cache: float = defaults.PREFIX_CACHE,
    ) -> None:
        engine = None if model is None else wrap(model, tokenizer)
        device = str(engine.device) if engine else AUTO
        self._assemble(engine, probe, threshold, grounding, verifier, prefix_cache, device)
        if model is not engine:
            self.model, self.tokenizer = model, tokenizer

    def _assemble(
        self,
        engine: Engine | None,
        probe: str | Path | None,
        threshold: float | None,
        grounding: str,
        verifier: str | Path | None,
        prefix_cache: float,
        device: str,
    ) -> None:
        """The verifier runs on `device`."""
        require_threshold(threshold)
        if not prefix_cache >= 0:
            raise InputError(f"The prefix cache takes 0 or more megabytes, not {prefix_cache}.")
        named = None if probe is None else open_probe(probe)
        heads = probe_for(engine, named) if engine else named or portable_probe()
        verification = None
        if verifier != NONE:
            name = str(verifier) if verifier else None
            verification = VerifierLoader(name, device, heads.support, heads.joint)
        self._setup = Setup(engine, heads, threshold, grounding, verification, prefix_cache)
        self._probe_name, self._index = probe, cache(Index.of)
        self._server: ServerWriter | None = None

    @classmethod
    def load(
        cls,
        model: str | Path | None = AUTO,
        *,
        probe: str | Path | None = None,
        threshold: float | None = None,
        grounding: str = "auto",
        device: str = "auto",
        dtype: str = "auto",
        verifier: str | Path | None = None,
        upstream: str | None = None,
        writer: str | None = None,
        prefix_cache: float = defaults.PREFIX_CACHE,
    ) -> "Monitor":
        """Load a model by its hub name, from a folder, or from a GGUF file; or else the default.

        With None, no model is loaded, and the verifier alone checks answers. With `upstream`, the
        URL of an OpenAI-compatible server, its model `writer` answers. A `model` is then only an
        observer, and none is loaded unless it is named.
        """
        if writer is not None and upstream is None:
            raise InputError("A writer is a model of an upstream. Add --upstream, or use --model.")
        server = None
        if upstream is not None:
            from groundling.writers.server.writer import ServerWriter

            server = ServerWriter(upstream, writer)
        # Bad choices fail now, rather than after a long download.
        require_threshold(threshold)
        require_method(grounding)
        if probe is not None:
            open_probe(probe)
        if verifier and verifier != NONE:
            require_verifier(str(verifier))
        if model == AUTO:
            model = None if server else defaults.MODEL
        engine = None
        if model is not None and model != NONE:
            engine = load_model(model, device, dtype)
            device = str(engine.device)
        monitor = cls.__new__(cls)
        monitor._assemble(engine, probe, threshold, grounding, verifier, prefix_cache, device)
        monitor._server = server
        return monitor

    @cached_property
    def model(self) -> Any:
        """The transformers model. Behind int8 it is the original, which loads on first use."""
        return self._model.use_model() if self._setup.has_model else None

    @cached_property
    def tokenizer(self) -> Any:
        return self._model.use_tokenizer() if self._setup.has_model else None

    @property
    def threshold(self) -> float:
        """The risk above which a sentence is flagged, where there is no context."""
        return self._levels.level()

    @property
    def context_threshold(self) -> float:
        """The same, with a context."""
        return self._levels.level(has_context=True)

    @property
    def verifier(self) -> str | None:
        """The name of what judges support; None without one, or once it has failed to load."""
        found = self._setup.verification
        return found.name if found and not found.failure else None

    @property
    def _levels(self) -> Setup:
        return self._setup.without_model() if self._server else self._setup

    @property
    def _model(self) -> Engine:
        return self._setup.model

    @property
    def _probe(self) -> Probe:
        return self._setup.probe

    @property
    def _writer(self) -> str | None:
        return self._server.name if self._server else None

    def close(self) -> None:
        """Free the threads and connections to an upstream."""
        if self._server:
            self._server.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def documents(
        self, prompt: Prompt, *, context: Context = None, system: str | None = None
    ) -> dict[int, str]:
        """Those that an answer to this prompt is judged against, by the numbers in its spans."""
        return self._setup.find_evidence(converse(prompt, context, system)).numbered

    def ask(
        self,
        prompt: Prompt,
        *,
        context: Context = None,
        system: str | None = None,
        max_new_tokens: int = defaults.MAX_NEW_TOKENS,
        evidence: bool = False,
        guard: str | Guard | None = None,
        thinking: bool | None = None,
        **sampling: Unpack[SamplingOptions],
    ) -> Answer:
        """Write an answer, and score it. `evidence` takes a few more passes over the prompt.

        A `guard` repairs or withholds the sentences that are flagged. `thinking` switches a
        reasoning model's thinking on or off; without it, the chat template decides.
        """
        return self.stream(
            prompt,
            context=context,
            system=system,
            max_new_tokens=max_new_tokens,
            evidence=evidence,
            guard=guard,
            thinking=thinking,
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
        thinking: bool | None = None,
        **sampling: Unpack[SamplingOptions],
    ) -> Stream:
        """Write an answer, and give out its tokens and sentences as they are scored.

        Evidence is found at the end, so only the stream's `answer` has it.
        """
        conversation = replace(converse(prompt, context, system), thinking=thinking)
        if (guard := as_guard(guard)) and isinstance(guard.search, str | Path):
            guard = replace(guard, search=self._index(Path(guard.search).absolute()))
        chosen = Sampling(max_new_tokens, **sampling)
        conversation = self._setup.find_evidence(conversation)
        require_model_for(self._setup, evidence)
        if self._server:
            return Stream(self._from_server(self._server, conversation, chosen, guard, evidence))
        prompt_ids = self._model.tokenizer.encode_prompt(conversation)
        strength = steering(guard, bool(conversation.documents))
        request = Request(self._setup, conversation, prompt_ids, chosen, strength)
        return Stream(self._from_model(request, guard, evidence))

    async def aask(
        self,
        prompt: Prompt,
        *,
        context: Context = None,
        system: str | None = None,
        max_new_tokens: int = defaults.MAX_NEW_TOKENS,
        evidence: bool = False,
        guard: str | Guard | None = None,
        thinking: bool | None = None,
        **sampling: Unpack[SamplingOptions],
    ) -> Answer:
        """`ask`, in a thread. Once it is cancelled, the model stops writing."""
        cancelled, options = threading.Event(), {"context": context, "system": system, **sampling}

        def write(**options: Any) -> Answer:
            stream = self.stream(prompt, max_new_tokens=max_new_tokens, **options)
            with closing(stream):
                if any(cancelled.is_set() for _ in stream):
                    raise asyncio.CancelledError
                return stream.answer

        try:
            return await asyncio.to_thread(
                write, evidence=evidence, guard=guard, thinking=thinking, **options
            )
        finally:
            cancelled.set()

    def check(
        self,
        prompt: Prompt | dict[str, Any],
        text: str,
        *,
        context: Context = None,
        system: str | None = None,
        writer: str | None = None,
        evidence: bool = False,
    ) -> Answer:
        """Score text that exists already. `writer` names the model that wrote it, if known.

        The prompt may also be a whole request of OpenAI's or Anthropic's protocols.
        """
        case = Case(prompt, text, context, system, writer or self._writer)
        return check_one(self._setup, case, evidence)

    async def acheck(
        self,
        prompt: Prompt | dict[str, Any],
        text: str,
        *,
        context: Context = None,
        system: str | None = None,
        writer: str | None = None,
        evidence: bool = False,
    ) -> Answer:
        """`check`, in a thread."""
        check = partial(self.check, context=context, system=system, writer=writer)
        return await asyncio.to_thread(check, prompt, text, evidence=evidence)

    def check_many(
        self,
        rows: Iterable[Mapping[str, Any]],
        *,
        writer: str | None = None,
        evidence: bool = False,
    ) -> Iterator[Answer | GroundlingError]:
        """Score rows with the columns of `groundling check`, in batches, as they are asked for.

        The results are in the rows' order. One that can't be scored gives its error.
        """
        records = records_of(rows, COLUMNS)
        return check_records(self._setup, records, writer or self._writer, evidence)

    def trace(
        self,
        query: str,
        subject: str,
        *,
        context: Context = None,
        mask: Mask = "columns",
        target: str | None = None,
        lead: str = "",
        **options: Unpack[TraceOptions],
    ) -> Trace:
        """Find which states decide the next token, by corrupting `subject` and restoring them.

        `mask` is columns, states or patches, or your own array of layers by tokens, from the
        subject's first to the prompt's last; or several such, stacked.
        """
        from groundling.tracing.api import trace_prompt

        return trace_prompt(self._model, query, subject, context, mask, target, lead, **options)

    @contextmanager
    def watch(self, context: Context = None) -> Iterator[Watched]:
        """Score the model's `generate` calls inside the block, leaving their output as it is.

        `context` names the documents that the prompts hold already; it is never added to them.
        Grounding always comes from the head, as the contrast would add a row to your batch.
        """
        from groundling.engines.hf import watching

        rows = WatchedRows(self._setup, listed_documents(context))
        with watching.watch(self._model.hookable("watch"), self._probe.layers, rows):
            yield Watched(rows)
        rows.raise_failure()

    def _from_model(self, request: Request, guard: Guard | None, evidence: bool) -> Events:
        generation = Generation(Candidate.first(request), guard)
        for emitted in run(self._model, self._probe.layers, generation):
            assert isinstance(emitted, Emitted)
            yield emitted.event
        draft, answer = generation.draft, generation.answer
        _explain_ending(answer, draft.ending, len(draft.steps))
        return with_evidence(self._model, draft.conversation, answer) if evidence else answer

    def _from_server(
        self,
        server: "ServerWriter",
        conversation: Conversation,
        sampling: Sampling,
        guard: Guard | None,
        evidence: bool,
    ) -> Events:
        scorer = partial(server_scorer, self._setup, str(server.name), evidence)
        setup = self._setup
        scoring = ServerScoring(lambda: conversation, scorer, setup, server.pools, setup.has_model)
        generation = Generation(server.draft(conversation, sampling, scoring), guard)

        def events() -> Events:
            with closing(server.run(generation.draft, generation)) as shown:
                for event, _ in shown:
                    yield event
            answer = require_scored(generation.answer)
            _explain_ending(answer, generation.draft.ending, sampling.max_new_tokens)
            return answer

        return events()


def _explain_ending(answer: Answer, ending: Ending | None, written: int) -> None:
    if answer.reasoning and not answer.text:
        logger.warning(_ALL_THINKING, written)
    elif ending is Ending.LIMIT:
        logger.info("The answer stopped at %d tokens; --max-new-tokens allows more.", written)
    elif ending is Ending.WINDOW:
        logger.warning("The answer stopped at %d tokens: the model's window is full.", written)
