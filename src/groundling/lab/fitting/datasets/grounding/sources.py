"""The shards of a `fit` run that the grounding head learns from."""

from collections.abc import Sequence
from functools import partial
from itertools import islice

from groundling.engines.base import Engine
from groundling.engines.readings import Layer
from groundling.files.corpus import Article
from groundling.files.runs import Run
from groundling.lab.data.pararel import FactQuestion
from groundling.lab.fitting.datasets.entities import passages
from groundling.lab.fitting.datasets.examples import read_states
from groundling.lab.fitting.datasets.grounding.conflicts import HARDER_STYLES, STYLES, Conflicts
from groundling.lab.fitting.datasets.grounding.ordinary import PASSAGES_A_SHARD, label_ordinary
from groundling.lab.fitting.datasets.grounding.replies import Answered, TaskReply
from groundling.lab.fitting.datasets.labelling import LabelSource, shuffled_batches
from groundling.text.sentences import sentence_spans

_FILLER_PASSAGES, _FILLER_CHARACTERS = 500, 160
_FEWEST_A_SHARD = 8  # a model that yields fewer on average is given up on


def grounding_sources(
    model: Engine,
    articles: Sequence[Article],
    questions: Sequence[FactQuestion],
    layers: Sequence[Layer],
    target: int,
    seed: int,
) -> tuple[LabelSource, LabelSource, LabelSource]:
    """Return the sources of ordinary answers, of conflicts, and of harder conflicts."""
    texts = passages(articles) if target else []
    filler = [
        passage.text[start:end][: _FILLER_CHARACTERS * 2]
        for passage in texts[:_FILLER_PASSAGES]
        for start, end in sentence_spans(passage.text)
    ]
    conflicts = Conflicts(
        questions, [f for f in filler if len(f) <= _FILLER_CHARACTERS] or filler, seed
    )
    most = 2 + target // _FEWEST_A_SHARD

    def conflict_source(name: str, styles: Sequence[str], wanted: int) -> LabelSource:
        makers = (partial(conflicts.label, model, b, layers, styles) for b in conflicts.batches())
        return LabelSource(name, wanted if questions and filler else 0, islice(makers, most))

    batches = shuffled_batches(texts, PASSAGES_A_SHARD, seed)[:most]
    return (
        LabelSource(
            "contexts", target, (partial(label_ordinary, model, b, layers, seed) for b in batches)
        ),
        conflict_source("conflicts", STYLES, target * 2 // 3),
        conflict_source("harder-conflicts", HARDER_STYLES, target // 3),
    )


def read_replies(run: Run, source: LabelSource) -> list[Answered]:
    answered: list[Answered] = []
    for shard in source.shards:
        replies = [TaskReply(**record) for record in run.read(shard)]
        states = read_states(run, shard, [len(reply.pieces) for reply in replies])
        answered += zip(replies, states, strict=True)
    return answered
