"""A trace of one prompt: probabilities, and the effects that follow from them. No torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Self

from groundling.json_values import Row

FORMAT_VERSION = 1
KINDS = ("hidden", "attn", "mlp")
BUCKETS = tuple(f"{part}-{at}" for part in ("subj", "cont") for at in ("first", "middle", "last"))
FEATURES = tuple(f"{kind}-{bucket}" for kind in KINDS for bucket in BUCKETS)
UNDEFINED = "It isn't lower at all, so no effect is defined."
INDEPENDENT = "The word doesn't depend on the subject: its probability is hardly lower without it."
_MIN_DROP = 0.05  # of the probability; the effects are shares of that loss, and below it, noise


@dataclass(frozen=True)
class TracedToken:
    """A token, and the target's probability when its states are restored at every layer."""

    text: str
    subject: bool
    restored: dict[str, float]  # by kind; one that the model lacks is missing


@dataclass(frozen=True)
class Grid:
    """The target's probability for each patch. Spans are half open, and count from 0."""

    layers: list[tuple[int, int]]
    tokens: list[tuple[int, int]]
    restored: dict[str, list[list[float]]]  # by kind: [token spans, layer spans]


@dataclass(frozen=True)
class Trace:
    target: str  # the one token that was measured
    clean: float
    corrupted: float
    tokens: tuple[TracedToken, ...]  # from the subject's first to the prompt's last
    corruption: str = ""
    grid: Grid | None = None
    masks: tuple[dict[str, float], ...] = ()  # for each of the user's own, the probability by kind
    # Of a single prompt: the model, its own next token, and the rest of a longer target.
    model: str | None = None
    answer: str = ""
    unmeasured: str = ""

    @property
    def defined(self) -> bool:
        return self.clean > self.corrupted

    @property
    def depends_on_subject(self) -> bool:
        return self.corrupted < (1 - _MIN_DROP) * self.clean

    @property
    def caveat(self) -> str | None:
        if self.depends_on_subject:
            return None
        return INDEPENDENT if self.defined else f"{INDEPENDENT} {UNDEFINED}"

    def effect(self, restored: float | None) -> float | None:
        """Return the share of the lost probability that a restoration recovers, within 0 to 1."""
        if restored is None or not self.defined:
            return None
        return min(1.0, max(0.0, (restored - self.corrupted) / (self.clean - self.corrupted)))

    def features(self) -> dict[str, float | None]:
        """Return each kind's effect in each bucket, or None where the kind or token is missing."""
        values: list[float | None] = []
        for kind in KINDS:
            for subject in True, False:
                found = [
                    self.effect(t.restored.get(kind)) for t in self.tokens if t.subject == subject
                ]
                if effects := [effect for effect in found if effect is not None]:
                    values += [effects[0], fmean(effects[1:-1] or [0]), effects[-1]]
                else:
                    values += [None] * 3
        return dict(zip(FEATURES, values, strict=True))

    def to_dict(self) -> Row:
        tokens = [
            {
                "text": token.text,
                "subject": token.subject,
                "restored": {kind: token.restored.get(kind) for kind in KINDS},
                "effect": {kind: self.effect(token.restored.get(kind)) for kind in KINDS},
            }
            for token in self.tokens
        ]
        record = {
            "target": self.target,
            "clean": self.clean,
            "corrupted": self.corrupted,
            "corruption": self.corruption,
            "defined": self.defined,
            "depends_on_subject": self.depends_on_subject,
            "tokens": tokens,
        }
        if grid := self.grid:
            effects = {
                kind: [[self.effect(p) for p in row] for row in rows]
                for kind, rows in grid.restored.items()
            }
            record["grid"] = {**vars(grid), "effect": effects}
        if self.masks:
            record["masks"] = [
                {"restored": each, "effect": {kind: self.effect(p) for kind, p in each.items()}}
                for each in self.masks
            ]
        if self.model is not None:
            record |= {"version": FORMAT_VERSION, "model": self.model}
            record |= {"answer": self.answer, "unmeasured": self.unmeasured}
        return record

    def _repr_html_(self) -> str:
        from groundling.tracing.heatmap import trace_html

        return trace_html(self)

    @classmethod
    def from_dict(cls, record: Mapping[str, Any]) -> Self:
        """Load a trace from `to_dict`'s record, without its grid and masks."""
        tokens = tuple(
            TracedToken(
                str(token["text"]),
                bool(token["subject"]),
                {kind: _probability(p) for kind, p in token["restored"].items() if p is not None},
            )
            for token in record["tokens"]
        )
        clean, corrupted = _probability(record["clean"]), _probability(record["corrupted"])
        corruption = str(record.get("corruption") or "")
        return cls(str(record["target"]), clean, corrupted, tokens, corruption)


def _probability(value: Any) -> float:
    if not 0 <= float(value) <= 1:
        raise ValueError(f"{value} is no probability")
    return float(value)
