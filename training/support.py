"""Make the shipped support heads: python training/support.py FOLDER

The folder keeps the verifier's readings, so a second run only trains.
"""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from random import Random

import numpy as np
import torch
import typer
from forms import clauses
from learning import cross_validated, fold_of, logistic, train
from stored import Read, read

from groundling import defaults, lab
from groundling.answer import SUPPORTED
from groundling.fit.datasets.support.pairs import SETS, Pair
from groundling.probe.heads import ANSWER_LENGTHS, Calibration, Network, hazard
from groundling.scoring.support.examiner import Examiner, bare
from groundling.scoring.support.heads import (
    GENERAL,
    SHIPPED,
    TUNED,
    SupportHeads,
    form_features,
    load_heads,
    save_heads,
)
from groundling.stats import auroc, calibration_error
from groundling.text.claims import Form

THRESHOLD = 0.5
SUREST = 0.9  # an answer of any length is flagged above this risk
RIGHT_KEPT = 0.25  # of RAGTruth's right sentences, to save time; each then counts for more


def sampled(name: str) -> Iterator[Pair]:
    draw = Random(0)
    return (p for p in SETS[name]() if weight(p.part, p.verdict) == 1 or draw.random() < RIGHT_KEPT)


def weight(part: str, verdict: str) -> float:
    return 1 / RIGHT_KEPT if part.startswith("ragtruth") and verdict == SUPPORTED else 1


def train_forms(examiner: Examiner) -> dict[str, Network]:
    """RAGTruth's right sentences include refusals and lead-ins, so only its wrong ones serve."""
    draw, statements = Random(0), set()
    for name, examples in SETS.items():
        usable = (e for e in examples() if name != "ragtruth" or e.verdict != SUPPORTED)
        texts = [each.case.text[slice(*each.span)].lstrip("-*•0123456789. ") for each in usable]
        texts = [text for text in texts if len(text.split()) > (4 if name == "made" else 5)]
        statements.update(islice(draw.sample(texts, len(texts)), 700 if name == "made" else 350))
    texts, forms, groups = zip(*clauses(sorted(statements), draw), strict=True)
    meanings = examiner.encoder(list(map(bare, texts)))
    x = torch.stack([form_features(t, m.whole) for t, m in zip(texts, meanings, strict=True)])
    forms, folds, networks = torch.tensor(forms), torch.tensor(list(map(fold_of, groups))), {}
    for form, used in (Form.NOTHING, forms >= 0), (Form.FRAGMENT, forms != Form.NOTHING):
        y, rows = forms[used] == form, x[used]
        networks[form.name.lower()], scores = cross_validated(
            lambda on, y=y, rows=rows: logistic(
                rows[on], y[on], torch.ones(int(on.sum())), 0.003, 6
            ),
            rows,
            folds[used],
        )
        found, false = ((scores > 0)[side].float().mean() for side in (y, ~y))
        print(f"{form.name}: {found:.3f} found, {false:.3f} false")
    return networks


def report(examples: list[Read], odds: torch.Tensor) -> dict[str, dict[str, float]]:
    """Held-out figures, beside the verifier's own and the count of words that the context lacks."""
    figures = {}
    for part in sorted({each.row["part"] for each in examples}):
        rows = [n for n, each in enumerate(examples) if each.row["part"] == part]
        rows = np.repeat(rows, [round(examples[n].row["weight"]) for n in rows])
        wrong = np.array([examples[n].row["verdict"] != SUPPORTED for n in rows])
        risks, readings = (
            odds[rows].logsumexp(dim=-1).sigmoid().numpy(),
            [examples[n].readings[0] for n in rows],
        )
        found = {
            "auroc": auroc(risks, wrong),
            "verifier": auroc(np.array([-float(r.inference.log_p[0]) for r in readings]), wrong),
            "new_words": auroc(
                np.array([float(r.word_signals[:, 2].sum()) for r in readings]), wrong
            ),
            "calibration_error": calibration_error(risks, wrong),
            "caught": (risks > THRESHOLD)[wrong].mean(),
            "false_alarms": (risks > THRESHOLD)[~wrong].mean(),
        }
        figures[part] = {name: round(float(value), 3) for name, value in found.items()}
        print(f"{part:20}", figures[part], flush=True)
    return figures


def main(folder: Path, out: Path = SHIPPED, without: list[str] | None = None) -> None:
    lab.quieten()
    examiner = Examiner(defaults.VERIFIER, "auto")
    levels = [hazard(min(SUREST, 1 - (1 - THRESHOLD) * 0.95 ** (n - 1))) for n in ANSWER_LENGTHS]
    name = "RAGTruth, SummEdits, WiCE, CAD and pairs made by rule"
    calibration = Calibration(name, 1.0, 0.0, defaults.FALSE_ALARM_RATE, THRESHOLD, levels)
    if not (kept := folder / "forms.safetensors").exists():
        save_heads(SupportHeads(train_forms(examiner), calibration, [], {}, {}), kept)
    forms, examples, training = load_heads(kept), [], {}
    for each in [name for name in SETS if name not in (without or ())]:
        found = read(folder / each, sampled(each), examiner, forms.form)
        for one in found:
            one.row["weight"] = weight(one.row["part"], one.row["verdict"])
        examples += [one for one in found if len(one.readings) == 1]
        training[each] = len(found)
    networks = dict(forms.networks)
    for variant in GENERAL, TUNED:
        trained, odds = train(examples, variant)
        networks, training[variant] = networks | trained, report(examples, odds)
    held_out = dict(zip((e.row["key"] for e in examples), odds.logsumexp(-1).tolist(), strict=True))
    fingerprint = examiner.verifier.fingerprint
    save_heads(SupportHeads(networks, calibration, fingerprint, training, held_out), out)


if __name__ == "__main__":
    typer.run(main)
