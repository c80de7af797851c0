"""The long part of `fit`: label shard after shard into a run folder, until there is enough."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice, tee
from math import ceil
from time import monotonic
from typing import Any, TypeVar

from groundling.engines.base import Engine
from groundling.engines.readings import Layer, Readings
from groundling.files.corpus import Article
from groundling.files.runs import Progress, Run, Workers, shards_of
from groundling.lab.data.pararel import FactQuestion
from groundling.lab.fitting.datasets import agreement, descriptions, open_book, others, splices
from groundling.lab.fitting.datasets.continuations import label_continuations
from groundling.lab.fitting.datasets.entities import Passage, find_cuts, load_tagger, passages
from groundling.lab.fitting.datasets.examples import Labelled, read_examples, reread, write_shard
from groundling.lab.fitting.datasets.questions import (
    FOLLOW_UPS,
    PARAREL,
    label_follow_ups,
    label_questions,
    mixed,
)
from groundling.lab.fitting.datasets.smalltalk import label_smalltalk
from groundling.lab.fitting.recipes import Recipe
from groundling.support.loading import VerifierLoader

T = TypeVar("T")

# About a hundred branches each. Fewer leave the cores idle; more make attention the main cost.
PASSAGES_A_SHARD, _QUESTIONS_A_SHARD, _LONG_A_SHARD = 16, 128, 64
_ASKED_AGAIN = 10  # one question in so many is kept for the follow-ups
_FOLLOW_UPS = 0.1  # examples for each question
_SUBJECTS_A_SHARD, _TRIES = 32, 3  # the latter: descriptions written for each example, at most
_LARGE_SHARD, _SPARE = 160, 1.1  # a first guess at its examples; a margin on later ones


@dataclass
class LabelSource:
    """One kind of labelled text. Its shards are fixed by the seed, so a run can resume."""

    name: str
    target: int
    makers: Iterator[Callable[[], Sequence[tuple[Any, Readings]]]]
    count: int = 0
    shards: list[str] = field(default_factory=list)

    def shard_name(self, index: int) -> str:
        return f"{self.name}-{index:05}"


def article_source(
    model: Engine,
    articles: Sequence[Article],
    layers: Sequence[Layer],
    recipe: Recipe,
    tagger_name: str,
    target: int,
    seed: int,
) -> LabelSource:
    def label(batch: list[Passage]) -> list[Labelled]:
        tagger = load_tagger(tagger_name, model.device)  # only now: a finished run needs none
        if recipe.source == "splices":
            return splices.label_splices(model, find_cuts(batch, tagger, splices.SENTENCES), layers)
        cuts = find_cuts(batch, tagger, slice(1, None))
        return label_continuations(model, cuts, layers, recipe.window)

    batches = shuffled_batches(passages(articles), PASSAGES_A_SHARD, seed)
    return LabelSource(recipe.source, target, (partial(label, batch) for batch in batches))


def question_sources(
    model: Engine,
    facts: Sequence[FactQuestion],
    layers: Sequence[Layer],
    recipe: Recipe,
    target: int,
    seed: int,
) -> list[LabelSource]:
    """Return the sources of questions: ParaRel, or a mix with follow-ups."""

    def source(
        name: str, label: Callable[..., list[Labelled]], batches: list[list[T]], share: float = 1
    ) -> LabelSource:
        makers = (partial(label, model, batch, layers) for batch in batches)
        return LabelSource(name, round(share * target) if batches else 0, makers)

    if not (recipe.mixed and facts):
        batches = shuffled_batches(facts, _QUESTIONS_A_SHARD, seed)
        return [source(PARAREL, label_questions, batches)]
    once, again = mixed(facts, seed), []
    if model.tokenizer.is_chat:
        again = once[_ASKED_AGAIN - 1 :: _ASKED_AGAIN]
        del once[_ASKED_AGAIN - 1 :: _ASKED_AGAIN]
    return [
        source(
            PARAREL, partial(label_questions, varied=True), in_batches(once, _QUESTIONS_A_SHARD)
        ),
        source(FOLLOW_UPS, label_follow_ups, in_batches(again, _LONG_A_SHARD), _FOLLOW_UPS),
    ]


def description_source(
    model: Engine, articles: Sequence[Article], layers: Sequence[Layer], target: int, seed: int
) -> LabelSource:
    """Return the source of long answers. It is empty for a base model, or without the verifier."""
    verifier = VerifierLoader(None, str(model.device))
    is_wanted = target and model.tokenizer.is_chat
    subjects = descriptions.best_known(articles, seed)[: _TRIES * target] if is_wanted else []
    makers = (
        partial(descriptions.label_descriptions, model, batch, layers, verifier)
        for batch in in_batches(subjects, _SUBJECTS_A_SHARD)
    )
    return LabelSource(
        descriptions.DESCRIPTIONS, target if subjects and verifier.load() else 0, makers
    )


def others_source(model: Engine, layers: Sequence[Layer], target: int) -> LabelSource:
    examples = others.written_by_others(model.name) if target else []
    makers = (partial(reread, model, b, layers) for b in in_batches(examples, _QUESTIONS_A_SHARD))
    return LabelSource(others.OTHERS, min(target, len(examples)), makers)


def own_source(
    model: Engine, questions: Sequence[FactQuestion], layers: Sequence[Layer], seed: int
) -> LabelSource:
    batches = shuffled_batches(questions, _QUESTIONS_A_SHARD // agreement.SAMPLES, seed)
    makers = (partial(agreement.label_own, model, batch, layers) for batch in batches)
    return LabelSource("prompts", len(questions), makers)


def open_book_source(
    model: Engine,
    articles: Sequence[Article],
    questions: Sequence[FactQuestion],
    layers: Sequence[Layer],
    target: int,
    seed: int,
) -> LabelSource:
    def makers() -> Iterator[Callable[[], list[Labelled]]]:
        texts = passages(articles)
        rich = filter(open_book.has_details, random.Random(seed + 1).sample(texts, len(texts)))
        for _, batch in shards_of(rich, open_book.PASSAGES_A_SHARD):
            yield partial(open_book.label_open_book, model, batch, questions, layers, seed)

    return LabelSource("open-book", target, makers())


def smalltalk_source(model: Engine, layers: Sequence[Layer], wanted: bool) -> LabelSource:
    return LabelSource("smalltalk", int(wanted), iter([partial(label_smalltalk, model, layers)]))


def borrowed_source(
    model: Engine, other: Run, name: str, layers: Sequence[Layer], target: int
) -> LabelSource:
    """Return a source that runs this model over another run's labelled text."""
    shards = sorted(path.stem for path in other.folder.glob(f"{name}-*.jsonl"))
    makers = (partial(reread, model, read_examples(other, shard), layers) for shard in shards)
    return LabelSource(name, target, makers)


def deadline_after(minutes: float | None) -> float | None:
    return None if minutes is None else monotonic() + 60 * minutes


def label_all(
    run: Run,
    sources: list[LabelSource],
    deadline: float | None,
    progress: Progress,
    workers: Workers | None = None,
) -> Iterator[LabelSource]:
    """Label the sources, and yield each once it has enough or has run out of text or time.

    The one that is furthest behind goes next, so that a budget cuts all of them short alike.
    """
    waiting = [source for source in sources if source.target]
    if workers:
        _label_ahead(run, waiting, deadline, progress, workers)
    for source in waiting:
        progress(source.name, 0, source.target)
    while waiting:
        source = min(waiting, key=lambda source: source.count / source.target)
        name = source.shard_name(len(source.shards))
        make = next(source.makers, None)
        if make and not run.has(name) and (deadline is None or monotonic() < deadline):
            write_shard(run, name, make())
        if advanced := make is not None and run.has(name):
            source.shards.append(name)
            source.count += len(run.read(name))
            progress(source.name, min(source.count, source.target), source.target)
        if not advanced or source.count >= source.target:
            waiting.remove(source)
            yield source


def _label_ahead(
    run: Run,
    sources: list[LabelSource],
    deadline: float | None,
    progress: Progress,
    workers: Workers,
) -> None:
    """Make shards on the cluster, in rounds, since a shard's size is known only once it is made."""
    makers, taken = {}, {source.name: list[str]() for source in sources}
    for source in sources:
        source.makers, makers[source.name] = tee(source.makers)
    while True:
        tasks = []
        for source in sources:
            names = taken[source.name]
            count = sum(len(run.read(name)) for name in names)
            each = max(count / len(names) / _SPARE, 1) if names else _LARGE_SHARD
            wanted = max(0, ceil((source.target - count) / each))
            for place, make in enumerate(islice(makers[source.name], wanted)):
                names.append(source.shard_name(len(names)))
                tasks.append((place / wanted, names[-1], make))
        if not tasks:
            return
        tasks.sort(key=lambda task: task[0])  # so that a deadline cuts all sources short alike
        new = [(name, make) for _, name, make in tasks if not run.has(name)]
        for done in workers.fill(run, lambda run, job: write_shard(run, job[0], job[1]()), new):
            progress("shards", done, len(new))
            if deadline is not None and monotonic() > deadline:
                return


def shuffled_batches(items: Sequence[T], size: int, seed: int) -> list[list[T]]:
    return in_batches(random.Random(seed).sample(items, len(items)), size)


def in_batches(items: list[T], size: int) -> list[list[T]]:
    return [batch for _, batch in shards_of(items, size)]
