"""Labelled sentences, read as in live scoring and weighted to resemble real traffic."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from groundling.engines.readings import Layer
from groundling.engines.tokenizer import Tokenizer
from groundling.lab.data.questions import EVERYDAY, SEARCHES, TRIVIA
from groundling.lab.fitting.datasets.agreement import OWN
from groundling.lab.fitting.datasets.descriptions import DESCRIPTIONS
from groundling.lab.fitting.datasets.examples import Example, Labelled, encode_opening
from groundling.lab.fitting.datasets.questions import FOLLOW_UPS, PARAREL
from groundling.lab.fitting.train.tables import pool
from groundling.lab.stats import Flags, Floats
from groundling.probes.features.claim_states import ClaimStates
from groundling.probes.features.claims import DETAILS
from groundling.probes.features.portable import PortableSignals
from groundling.probes.heads import Network
from groundling.support.language import language_code
from groundling.text.words import Sources

SMALLTALK, CONTINUATIONS = "smalltalk", "continuations"
# Each kind's share of the sentences that a probe is to be calibrated for. A continuation is called
# wrong whenever it strays from its article, so it counts only where there is nothing else.
_SHARES = {
    EVERYDAY: 0.35,
    SMALLTALK: 0.15,
    DESCRIPTIONS: 0.15,
    TRIVIA: 0.12,
    PARAREL: 0.1,
    SEARCHES: 0.08,
    FOLLOW_UPS: 0.05,
    OWN: 1.0,
}
_FEW = 20  # examples; a kind with so many has half its share


class ReadSentence(NamedTuple):
    signals: Tensor  # [tokens, signals], the portable head's
    claims: Tensor  # [tokens]: 1 for a token that claims something
    states: Tensor  # [blocks, size], at its end
    is_specific: bool  # it has a new name or number


def read_sentence(
    tokenizer: Tokenizer | None, labelled: Labelled, columns: Sequence[int] = ()
) -> ReadSentence:
    """Compute a sentence's signals and states. `columns` indexes the stored layers to read.

    A server's model has no tokenizer here.
    """
    example, readings = labelled
    # A base model that is given no more than a lead has it as its prompt.
    is_chat = not tokenizer or tokenizer.is_chat
    replies = bool(example.prompt) and (is_chat or example.source != CONTINUATIONS)
    if tokenizer:
        asked = (example.prompt, "") if replies else ("", example.lead)
        opening = encode_opening(tokenizer, *asked, example.documents, example.history)
        portable = PortableSignals(tokenizer.sources(opening, example.documents))
    else:
        portable = PortableSignals(Sources([], example.prompt))
    portable.skip(example.lead if replies else "")
    if example.source != CONTINUATIONS:
        portable.open_sentence()
    followers, signals, claims = [ClaimStates(portable, column) for column in columns], [], []
    for step in readings.in_float32().steps(example.pieces):
        signals.append(portable.read(step))
        claims.append(float(portable.is_claim))
        for follower in followers:
            follower.push(step)
    states = torch.from_numpy(np.array([follower.values() for follower in followers]))
    is_specific = any(claim.role in DETAILS for claim in portable.sentence)
    return ReadSentence(torch.tensor(signals), torch.tensor(claims), states, is_specific)


@dataclass(frozen=True)
class Traffic:
    labelled: Sequence[Labelled]
    sentences: Sequence[ReadSentence]

    @classmethod
    def of(
        cls,
        tokenizer: Tokenizer | None,
        labelled: Sequence[Labelled],
        stored: Sequence[Layer] = (),
        blocks: Sequence[int] = (),
    ) -> "Traffic":
        """Read the sentences, dropping smalltalk with a new name or number, which may be wrong."""
        columns = list(map(stored.index, blocks))
        read = [(pair, read_sentence(tokenizer, pair, columns)) for pair in labelled]
        kept = [
            (pair, s) for pair, s in read if not (pair[0].source == SMALLTALK and s.is_specific)
        ]
        return cls([pair for pair, _ in kept], [sentence for _, sentence in kept])

    @property
    def examples(self) -> list[Example]:
        return [example for example, _ in self.labelled]

    @cached_property
    def sources(self) -> np.ndarray:
        return np.array([example.source for example in self.examples])

    @cached_property
    def languages(self) -> np.ndarray:
        return np.array([language_code(example.text.strip()) for example in self.examples])

    @cached_property
    def wrong(self) -> Flags:
        return np.array([example.wrong for example in self.examples], dtype=bool)

    @cached_property
    def weights(self) -> Floats:
        """Each sentence's weight, from its source's share of traffic. They sum to 1."""
        counts = Counter(self.sources.tolist())
        shares = _SHARES if counts.keys() & _SHARES.keys() - {SMALLTALK} else {CONTINUATIONS: 1.0}
        found = np.array([shares.get(name, 0) / (counts[name] + _FEW) for name in self.sources])
        return found / found.sum()

    @cached_property
    def signals(self) -> Tensor:
        """The signals of all tokens, [tokens, signals]."""
        return torch.cat([sentence.signals for sentence in self.sentences])

    def pooled(self, logits: Tensor) -> Tensor:
        """Pool each sentence's tokens as `Pool` does. logits [tokens] -> [sentences]"""
        owner, claims = self._tokens
        none = torch.full([len(self.sentences)], -torch.inf)
        peaks = none.scatter_reduce(0, owner, logits, "amax")
        return pool(logits, peaks, claims, owner)

    def scores(self, portable: Network) -> Tensor:
        return self.pooled(portable(self.signals))

    @cached_property
    def _tokens(self) -> tuple[Tensor, Tensor]:
        sizes = torch.tensor([len(sentence.claims) for sentence in self.sentences])
        return torch.repeat_interleave(sizes), torch.cat([s.claims for s in self.sentences])
