"""A capped sample of the training pairs, as a model reads them."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, groupby

from groundling.answer import SUPPORTED
from groundling.engines.base import Engine
from groundling.engines.readings import Layer
from groundling.lab.fitting.datasets.examples import Example, Labelled, reread
from groundling.lab.fitting.datasets.labelling import LabelSource, shuffled_batches
from groundling.lab.fitting.datasets.support.pairs import SETS, Pair
from groundling.support.adapter import adapter_for

# Sentences for each entity of `--limit`, and contexts a shard.
_SHARES = {"ragtruth": (2.0, 3), "summedits": (0.25, 8), "made": (0.2, 32), "written": (0.2, 6)}
_LONGEST = 4000  # characters of a context; longer ones cost more, and teach no more


def support_sources(
    model: Engine, layers: Sequence[Layer], entities: int, seed: int
) -> list[LabelSource]:
    def makers(name: str, size: int) -> Iterator[Callable[[], list[Labelled]]]:
        contexts: defaultdict[tuple[str, ...], list[Example]] = defaultdict(list)
        judged, held_out = set[tuple[str, ...]](), adapter_for().held_out
        for _, alike in groupby(SETS[name](), lambda pair: pair.case):
            documents = (pairs := list(alike))[0].case.conversation().documents
            if sum(map(len, documents)) <= _LONGEST:
                contexts[tuple(documents)] += (_example(pair, documents) for pair in pairs)
            if any(pair.key in held_out for pair in pairs):
                judged.add(tuple(documents))
        for is_judged in True, False:  # the joining needs the pairs that have the verifier's odds
            wanted = [each for key, each in contexts.items() if (key in judged) == is_judged]
            for batch in shuffled_batches(wanted, size, seed):
                yield partial(reread, model, list(chain(*batch)), layers)

    return [
        LabelSource(f"support-{name}", round(share * entities), makers(name, size))
        for name, (share, size) in _SHARES.items()
    ]


def _example(pair: Pair, documents: list[str]) -> Example:
    case, (start, end) = pair.case, pair.span
    lead = case.text[:start].rstrip(" ")
    text, wrong = case.text[len(lead) : end], pair.verdict != SUPPORTED
    return Example(
        pair.part, pair.group, str(case.prompt), lead, text, [text], [], wrong, documents
    )
