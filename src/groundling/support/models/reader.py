"""The verifier's network: it reads the evidence once, and each claim with its likeliest passages.

- The lowest blocks read each section of the evidence alone, so their result serves every claim.
  A claim passes through them later, and sees the passages that were selected for it.
- The middle blocks read those passages and the claim together.
- The top blocks read the claim alone.
"""

import threading
from collections import OrderedDict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn.functional import normalize

from groundling.answer import VERDICTS
from groundling.support.claims import Claim
from groundling.support.index import SIGNALS, EvidenceIndex, EvidenceSection
from groundling.support.models.deberta import BlockInput, Deberta

_FIRST, _SEPARATOR, _UNKNOWN = 1, 2, 3  # tokens
_SHORTEST_LEAD, _WITH_LEAD = 10, 36  # tokens: a short claim gets more of what it follows
_CACHED_BYTES = 2**28
_SIMILARITIES = 4


@dataclass(frozen=True)
class Layout:
    """Which model is read, and how."""

    model: str
    blind: int  # blocks that read the evidence without a claim
    joint: int  # the block from which the claim goes on alone
    room: int  # tokens of the passages that are selected for a claim


class ReaderHeads(nn.Module):
    """What is trained beside the adapter. Untrained, they give the model's own verdict."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.selector = nn.Sequential(
            nn.Linear(SIGNALS + _SIMILARITIES, 32), nn.ReLU(), nn.Linear(32, 1)
        )
        self.verdict = nn.Linear(3 * width + 1, len(VERDICTS))
        self.blame, self.passage = nn.Linear(width, 1), nn.Linear(width, 1)
        # The top blocks spread a verdict over all of a claim's tokens; lower ones keep them apart.
        self.lower_blame = nn.Linear(2 * width, 1, bias=False)
        self.lower_blame.weight.data.zero_()
        for head, bias in (self.verdict, [0, -1, -1, -2]), (self.blame, [-3]), (self.passage, [-1]):
            head.weight.data.zero_()
            head.bias.data.copy_(torch.tensor(bias))


class Candidates(NamedTuple):
    """The passages of a claim's window."""

    sections: list[EvidenceSection]
    places: list[int]
    sizes: list[int]  # in tokens
    features: Tensor  # [places, size]


class Selected(NamedTuple):
    """A claim and the passages that it is to be read with."""

    claim: Claim
    evidence: EvidenceIndex
    sections: Sequence[EvidenceSection]  # of its window
    chosen: dict[int, float]  # the passages' places, with the selector's log-odds


class Prepared(NamedTuple):
    """A claim and its passages, after the blind blocks."""

    states: Tensor  # of the first token, the passages, a separator, the lead, the claim, another
    sizes: list[int]  # of the passages, in tokens
    lead: int  # tokens
    priors: Tensor  # the selector's log-odds for each passage


class Reading(NamedTuple):
    verdicts: Tensor  # logits, in the order of VERDICTS
    blame: Tensor  # log-odds, for each token of the claim
    passages: Tensor  # log-odds that each one decides


class _Read(NamedTuple):
    """A section after the blind blocks."""

    states: Tensor
    known: Tensor  # keys and values, [blocks, tokens, 2 * width]
    bounds: list[int]  # where each passage starts, and the last one ends


class Reader:
    def __init__(self, model: Deberta, tokenizer: Path, layout: Layout, heads: ReaderHeads) -> None:
        self.model, self.layout, self.heads = model, layout, heads.to(model.device)
        self._tokenizer = Tokenizer.from_file(str(tokenizer))
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._cache, self._lock = OrderedDict[tuple[str, ...], _Read](), threading.Lock()

    def tokens(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        """Return a text's tokens and their offsets. One with none gets a full stop."""
        found = self._tokenizer.encode(text, add_special_tokens=False)
        ids = [max(each, _UNKNOWN) for each in found.ids]  # `[SEP]` in a text separates nothing
        return (ids, found.offsets) if ids else self.tokens(".")

    @torch.no_grad()
    def candidates(
        self, claim: Claim, index: EvidenceIndex, within: Collection[int] | None = None
    ) -> Candidates:
        """Describe each passage of the claim's window, for the selector."""
        sections = index.window(claim.text, claim.topic, within)
        places = [at for section in sections for at in section.places]
        ids, own = (
            [self.tokens(index.passages[at].text)[0] for at in places],
            self.tokens(claim.text)[0],
        )
        sizes, everything = list(map(len, ids)), [token for each in ids for token in each]
        vectors = [normalize(self.model.embed(each), dim=-1).cpu() for each in (everything, own)]
        parts = (vectors[0] @ vectors[1].T).split(sizes)
        nearest = torch.stack([part.amax(dim=0) for part in parts])  # [places, the claim's tokens]
        rarity = (torch.tensor(own) / 200).log1p()  # the vocabulary is ordered by frequency
        views = nearest, nearest - nearest.mean(dim=0), (nearest == nearest.amax(dim=0)).float()
        columns = [each @ rarity / rarity.sum() for each in views]
        similarities = torch.stack([*columns, torch.tensor(sizes).log() / 4], dim=1)
        signals = torch.from_numpy(index.signals(places, claim.text, claim.topic))
        return Candidates(sections, places, sizes, torch.cat([signals, similarities], dim=1))

    @torch.no_grad()
    def select(
        self, found: Candidates, index: EvidenceIndex, room: int, given: Sequence[int] = ()
    ) -> dict[int, float]:
        """Return the likeliest passages with their log-odds, in the evidence's order.

        Each comes with those that it stands under. Training names some as `given`.
        """
        odds = self.heads.selector(found.features.to(self.model.device))[:, 0].tolist()
        scores, sizes = (dict(zip(found.places, each, strict=True)) for each in (odds, found.sizes))
        chosen = set[int]()
        for place in [*given, *sorted(scores, key=lambda at: -scores[at])]:
            new = {at for at in index.lineage(place) if at in scores} - chosen
            size = sum(sizes[at] for at in new)
            if size <= room or place in given or not chosen:
                chosen, room = chosen | new, room - size
        return {at: scores[at] for at in sorted(chosen)}

    @torch.no_grad()
    def prepare(self, claims: Sequence[Selected]) -> list[Prepared]:
        """Run the blind blocks."""
        texts, parts = [], []
        for claim, index, sections, chosen in claims:
            used = [each for each in sections if any(at in chosen for at in each.places)]
            pieces = [
                (read, slice(*read.bounds[number : number + 2]))
                for section in used
                for read in [self.read_section(section, index)]
                for number, at in enumerate(section.places)
                if at in chosen
            ]
            sizes = [span.stop - span.start for _, span in pieces]
            pieces = [(pieces[0][0], slice(1)), *pieces, (pieces[-1][0], slice(-1, None))]
            own = self.tokens(claim.text)[0]
            lead = self.tokens(claim.lead)[0][-max(_SHORTEST_LEAD, _WITH_LEAD - len(own)) :]
            past = torch.cat([read.known[:, span] for read, span in pieces], dim=1)
            texts.append(BlockInput(self.model.embed([*lead, *own, _SEPARATOR]), past=past))
            priors = torch.tensor([*chosen.values()], device=self.model.device)
            before = torch.cat([read.states[span] for read, span in pieces])
            parts.append(Prepared(before, sizes, len(lead), priors))
        found = zip(parts, self.model.run(texts, range(self.layout.blind)), strict=True)
        return [part._replace(states=torch.cat([part.states, own])) for part, own in found]

    @torch.no_grad()
    def read_section(self, section: EvidenceSection, index: EvidenceIndex) -> _Read:
        """Run the blind blocks on a section, unless its text was read lately."""
        key = section.prefix, *(index.passages[at].text for at in section.places)
        with self._lock:
            if key not in self._cache:
                self._cache[key] = self._read_blind(key)
            self._cache.move_to_end(key)
            read = self._cache[key]
            while sum(each.known.nbytes for each in self._cache.values()) > _CACHED_BYTES:
                self._cache.popitem(last=False)
        return read

    def _read_blind(self, texts: Sequence[str]) -> _Read:
        parts = [
            self.tokens(text)[0] if text or number else [] for number, text in enumerate(texts)
        ]
        states = self.model.embed([_FIRST, *(each for part in parts for each in part), _SEPARATOR])
        shape = self.layout.blind, len(states), 2 * self.model.width
        known = states.new_empty(shape, dtype=torch.float16)
        (states,) = self.model.run([BlockInput(states, kept=known)], range(self.layout.blind))
        return _Read(states, known, [*accumulate(map(len, parts), initial=1)][1:])

    def read(self, claims: Sequence[Prepared]) -> list[Reading]:
        """Run the other blocks and the heads. This is the part that is trained."""
        layout, model = self.layout, self.model
        starts = [sum(each.sizes) + 2 + each.lead for each in claims]
        texts = [BlockInput(each.states, _lead_mask(each)) for each in claims]
        middle = model.run(texts, range(layout.blind, layout.joint))
        alone = [
            BlockInput(torch.cat([each[:1], each[at:]]))
            for each, at in zip(middle, starts, strict=True)
        ]
        top = model.run(alone, range(layout.joint, len(model.blocks)))
        return list(map(self._conclude, claims, starts, middle, top))

    def _conclude(self, claim: Prepared, start: int, middle: Tensor, top: Tensor) -> Reading:
        heads, own = self.heads, top[1:-1]
        blame = heads.blame(own)[:, 0]
        whole = [top[0], own.mean(dim=0), claim.states[start:-1].mean(dim=0)]
        logits = heads.verdict(torch.cat([*whole, blame.logsumexp(dim=0, keepdim=True)]))
        verdicts = logits + self.model.doubt(top[0]) * logits.new_tensor([0, 0.5, 0.5, 0])
        tokens = heads.passage(middle[1 : 1 + sum(claim.sizes)])[:, 0].split(claim.sizes)
        passages = torch.stack([each.mean() for each in tokens]) + claim.priors / 2
        lower = torch.cat([claim.states[start:-1], middle[start:-1]], dim=1)
        return Reading(
            verdicts, blame + heads.lower_blame(lower - lower.mean(dim=0))[:, 0], passages
        )


def _lead_mask(claim: Prepared) -> Tensor:
    """Only the claim sees its lead, so that the lead isn't judged and supports nothing."""
    count, start = len(claim.states), sum(claim.sizes) + 2
    mask = torch.zeros(count, count, dtype=torch.bool, device=claim.states.device)
    mask[:start, start : start + claim.lead] = mask[-1, start : start + claim.lead] = True
    return mask
