"""Train the grounding head, and compare it with the contrast and with word overlap."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, dropout

from groundling.engines.readings import Layer
from groundling.files.runs import Progress
from groundling.lab.fitting.datasets.grounding.conflicts import is_conflict
from groundling.lab.fitting.datasets.grounding.replies import Answered, TaskReply
from groundling.lab.fitting.train.heads import standardisation
from groundling.lab.fitting.train.splits import FOLDS
from groundling.lab.fitting.train.word_table import WordTable, tabulate
from groundling.lab.stats import FEWEST_OF_A_CLASS, Flags, auroc, has_both, macro_f1
from groundling.probes.features import Features
from groundling.probes.features.grounding import CONTRAST, HEAD, NAME, SIGNALS
from groundling.probes.heads import Head, Network
from groundling.text.words import ECHO, fold

_MIN_MEMORY_SHARE = 0.15
_MAX_AUROC_GAP = 0.03  # AUROC in ordinary use, past which the contrast is worth its cost
_HIDDEN, _STEPS, _BATCH = 32, 500, 256
_SIGNAL_SCALE = 6.0  # the few signals would otherwise drown among the states


@dataclass(frozen=True)
class FittedGrounding:
    head: Head | None = None
    default: str | None = None  # the better way of scoring
    figures: dict[str, Any] = field(default_factory=dict)
    reason: str | None = None  # why there is no head


def lacks_memory(replies: Sequence[TaskReply]) -> bool:
    """Return whether the model answers from memory so seldom that harder conflicts are needed."""
    followed = _followed(replies)
    return bool(len(followed)) and (~followed).sum() < max(
        FEWEST_OF_A_CLASS, _MIN_MEMORY_SHARE * len(followed)
    )


def fit_grounding(
    answered: Sequence[Answered],
    stored: Sequence[Layer],
    blocks: Sequence[int],
    seed: int,
    progress: Progress,
) -> FittedGrounding:
    answered = [pair for pair in answered if fold(pair[0].text).strip()]
    replies = [reply for reply, _ in answered]
    folds = _folds(replies)
    if len(set(folds.tolist())) < FOLDS:
        return FittedGrounding(
            reason="Too few passages fit the model's window and got an answer in the time given."
        )
    trials: dict[int, tuple[float, Tensor]] = {}
    for block in blocks:
        progress("grounding heads", len(trials), len(blocks))
        table = tabulate(answered, stored.index(block))
        if reason := _missing_class(replies, table):
            return FittedGrounding(reason=reason)
        logits = _cross_validate(table, folds[table.owner], seed)
        trials[block] = (
            float(binary_cross_entropy_with_logits(logits, table.target, table.weight)),
            logits,
        )
    block = min(trials, key=lambda block: trials[block][0])
    table = tabulate(answered, stored.index(block))
    figures = _figures(replies, table, trials[block][1].sigmoid())
    ordinary = figures.get("ordinary", {HEAD: 0, CONTRAST: 0})
    default = CONTRAST if ordinary[HEAD] < ordinary[CONTRAST] - _MAX_AUROC_GAP else HEAD
    head = _train(table, torch.ones_like(table.owner, dtype=torch.bool), seed)
    progress("grounding heads", len(blocks), len(blocks))
    return FittedGrounding(Head(Features((NAME,), block), head), default, figures)


def _followed(replies: Sequence[TaskReply]) -> Flags:
    conflicts = [reply for reply in replies if reply.span and is_conflict(reply.style)]
    return np.array([reply.from_context for reply in conflicts], dtype=bool)


def _missing_class(replies: Sequence[TaskReply], table: WordTable) -> str | None:
    followed = _followed(replies)
    checks = {"conflicts": followed} if len(followed) else {}  # --questions 0 makes none
    checks["words of its answers"] = (table.target[table.claim > ECHO] > 0.5).numpy()
    for what, labels in checks.items():
        if not has_both(labels, FEWEST_OF_A_CLASS):
            return (
                f"The model followed the context in {labels.sum()} {what} and its memory in "
                f"{(~labels).sum()}, where {FEWEST_OF_A_CLASS} of each are needed."
            )
    return None


def _folds(replies: Sequence[TaskReply]) -> Tensor:
    """Assign each reply a fold, spreading whole relations and whole articles evenly."""
    groups = sorted({(reply.span is None, reply.group) for reply in replies})
    places = {group: place % FOLDS for place, group in enumerate(groups)}
    return torch.tensor([places[reply.span is None, reply.group] for reply in replies])


def _cross_validate(table: WordTable, folds: Tensor, seed: int) -> Tensor:
    logits = torch.zeros(len(folds))
    for held in folds == torch.arange(FOLDS)[:, None]:
        logits[held] = _train(table, ~held, seed)(table.x[held])
    return logits


def _train(table: WordTable, rows: Tensor, seed: int) -> Network:
    """Train an MLP with one hidden layer, which lets the states overrule a word's overlap."""
    x, target, weight = table.x[rows], table.target[rows], table.weight[rows]
    mean, scale = standardisation(x, SIGNALS, _SIGNAL_SCALE)
    x.sub_(mean).div_(scale)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        first, last = nn.Linear(x.shape[1], _HIDDEN), nn.Linear(_HIDDEN, 1)
        optimiser = torch.optim.AdamW(
            [*first.parameters(), *last.parameters()], 2e-3, weight_decay=3
        )
        schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, _STEPS)
        for drawn in torch.multinomial(weight, _STEPS * _BATCH, replacement=True).split(_BATCH):
            batch = x[drawn]
            batch[:, :-SIGNALS] = dropout(batch[:, :-SIGNALS], 0.5)
            optimiser.zero_grad()
            logits = last(first(batch).relu())[:, 0]
            binary_cross_entropy_with_logits(logits, target[drawn]).backward()
            optimiser.step()
            schedule.step()
    folded = first.weight.detach() / scale
    output = last.weight.detach(), last.bias.detach()
    return Network([(folded, first.bias.detach() - folded @ mean), output])


def _figures(replies: Sequence[TaskReply], table: WordTable, scores: Tensor) -> dict[str, Any]:
    """Return macro-F1 on conflicts, and the AUROC of relevant against unrelated passages."""
    methods = {HEAD: scores, CONTRAST: table.contrast, "overlap": table.overlap}
    pooled = {name: table.pooled(each) for name, each in methods.items()}
    labels = np.array([r.from_context if r.span else r.style == "relevant" for r in replies], bool)
    conflict = np.array([bool(r.span) and is_conflict(r.style) for r in replies])
    sets = {
        "conflicts": (macro_f1, conflict),
        "both objects": (macro_f1, np.array([reply.style == "both" for reply in replies])),
        "ordinary": (auroc, np.array([reply.span is None for reply in replies])),
    }
    return {
        name: {
            "examples": int(rows.sum()),
            "metric": metric.__name__,
            **{method: round(metric(p[rows], labels[rows]), 4) for method, p in pooled.items()},
        }
        for name, (metric, rows) in sets.items()
        if has_both(labels[rows])
    }
