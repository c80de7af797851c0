"""Make the shipped support heads and the verifier's adapter: python training/support.py FOLDER

The folder keeps each step's result, so a stopped run resumes. The verifier is tuned twice, each
time on half of the documents. The heads learn from its readings of the other half, and the
shipped adapter is the mean of the two.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from random import Random

import numpy as np
import safetensors.torch
import stored
import torch
import typer
from forms import clauses
from labels import weight
from learning import fold_of, small_network, train
from stored import Row
from titles import train_title_head
from tuning import Tuner, merged

from groundling import defaults, lab
from groundling.answer import SUPPORTED
from groundling.files.runs import digest
from groundling.lab.fitting.datasets.support.pairs import SETS, Pair
from groundling.lab.stats import auroc, calibration_error
from groundling.probes.heads import ANSWER_LENGTHS, Calibration, Network, hazard
from groundling.support.claims import Form
from groundling.support.heads import (
    GENERAL,
    SHIPPED,
    TITLE,
    TUNED,
    Reading,
    SupportHeads,
    adapter_from,
    adapter_tensors,
    form_features,
    load_heads,
    save_heads,
)
from groundling.support.models.reader import Adapter, Inference
from groundling.support.verifier import Verifier, strip_punctuation

THRESHOLD = 0.5
ALWAYS_FLAGGED = 0.9  # an answer of any length is flagged above this risk
# How often the tuning sees a part's rows; once unless named.
PASSES = {"model-written": 3} | {f"ragtruth {task}": 2 for task in ("qa", "summary", "data2txt")}


def sampled(name: str, limit: int | None) -> list[Pair]:
    draw = Random(0)
    pairs = [p for p in SETS[name]() if weight(p) == 1 or draw.random() < 1 / weight(p)]
    kept = draw.sample(range(len(pairs)), min(len(pairs), limit or len(pairs)))
    return [pairs[n] for n in sorted(kept)]


def train_forms(verifier: Verifier, names: Sequence[str]) -> dict[str, Network]:
    """Fit the heads that tell a clause's form.

    RAGTruth's right sentences include refusals and lead-ins, so only its wrong ones are used.
    """
    draw, statements = Random(0), set()
    for name in names:
        usable = (e for e in SETS[name]() if name != "ragtruth" or e.verdict != SUPPORTED)
        texts = [each.case.text[slice(*each.span)].lstrip("-*•0123456789. ") for each in usable]
        texts = [text for text in texts if len(text.split()) > (4 if name == "made" else 5)]
        statements.update(islice(draw.sample(texts, len(texts)), 700 if name == "made" else 350))
    texts, forms, groups = zip(*clauses(sorted(statements), draw), strict=True)
    embeddings = verifier.encoder(list(map(strip_punctuation, texts)))
    x = torch.stack([form_features(t, m.whole) for t, m in zip(texts, embeddings, strict=True)])
    forms, folds, networks = torch.tensor(forms), torch.tensor(list(map(fold_of, groups))), {}
    sizes = Counter(groups)  # a pattern counts alike, however many clauses it gives
    weights = torch.tensor([max(1, 15 / sizes[g]) if "|" in g else 1 for g in groups])
    empty = (forms == Form.NOTHING) | (forms == Form.REFUSAL)
    for name, y, used in (
        ("nothing", empty, forms >= 0),
        ("refusal", forms == Form.REFUSAL, forms >= 0),
        ("fragment", forms == Form.FRAGMENT, ~empty),
    ):
        held = used & (folds == 0)
        scores = small_network(*(each[used & ~held] for each in (x, y, weights)))(x[held])
        found, false = ((scores > 0)[side].float().mean() for side in (y[held], ~y[held]))
        print(f"{name}, on unseen patterns: {found:.3f} found, {false:.3f} false")
        networks[name] = small_network(x[used], y[used], weights[used])
    return networks | {TITLE: train_title_head(verifier.encoder)}


def tune_half(tuner: Tuner, rows: Sequence[Row], seen: Sequence[int], folder: Path) -> Adapter:
    passes = [n for n in seen for _ in range(PASSES.get(rows[n].part, 1))]
    path = folder / f"adapter-{digest([rows[n].key for n in passes])[:12]}.safetensors"
    if not path.exists():
        safetensors.torch.save_file(adapter_tensors(tuner.tune(passes)), path)
    return adapter_from(safetensors.torch.load_file(path))


def as_reading(row: Row, inference: Inference) -> Reading:
    return Reading(inference, torch.tensor(row.word_signals), torch.tensor(row.signals))


def report(
    rows: Sequence[Row], readings: Sequence[Reading], odds: torch.Tensor
) -> dict[str, dict[str, float]]:
    """Print and return held-out figures, beside the verifier's own and a count of new words."""
    risks, figures = odds.logsumexp(dim=-1).sigmoid().numpy(), {}
    verifier = np.array([-float(each.inference.log_p[0]) for each in readings])
    new_words = np.array([float(each.word_signals[:, 2].sum()) for each in readings])
    for part in sorted({row.part for row in rows}):
        on = [n for n, row in enumerate(rows) if row.part == part]
        on = np.repeat(on, [round(weight(rows[n])) for n in on])
        wrong = np.array([rows[n].verdict != SUPPORTED for n in on])
        found = {"caught": (risks[on] > THRESHOLD)[wrong].mean()}
        if not wrong.all():
            found |= {
                "false_alarms": (risks[on] > THRESHOLD)[~wrong].mean(),
                "auroc": auroc(risks[on], wrong),
                "verifier": auroc(verifier[on], wrong),
                "new_words": auroc(new_words[on], wrong),
                "calibration_error": calibration_error(risks[on], wrong),
            }
        figures[part] = {name: round(float(value), 3) for name, value in found.items()}
        print(f"{part:20}", figures[part], flush=True)
    return figures


def main(
    folder: Path, out: Path = SHIPPED, without: list[str] | None = None, limit: int | None = None
) -> None:
    """Train the heads and the adapter. Give each trial a folder of its own.

    `without` leaves sets out, and `limit` caps each set's pairs.
    """
    lab.quieten()
    names = [name for name in SETS if name not in (without or ())]
    folder.mkdir(parents=True, exist_ok=True)
    verifier = Verifier(defaults.VERIFIER, "cpu")
    levels = [
        hazard(min(ALWAYS_FLAGGED, 1 - (1 - THRESHOLD) * 0.95 ** (n - 1))) for n in ANSWER_LENGTHS
    ]
    name = "RAGTruth, SummEdits, FactCG, WiCE, CAD, and pairs made for it"
    calibration = Calibration(name, 1.0, 0.0, defaults.FALSE_ALARM_RATE, THRESHOLD, levels)
    if not (kept := folder / "forms.safetensors").exists():
        save_heads(SupportHeads(train_forms(verifier, names), calibration, [], {}, {}), kept)
    forms = load_heads(kept)
    sets = {n: stored.rows(folder / n, sampled(n, limit), verifier, forms.form) for n in names}
    rows = [row for found in sets.values() for row in found]

    tuner = Tuner(verifier.reader, rows, folder / "frozen")
    halves = [[n for n, r in enumerate(rows) if fold_of(r.group) % 2 == half] for half in range(2)]
    # Each half is read by the adapter that was tuned on the other.
    adapters = [tune_half(tuner, rows, other, folder) for other in reversed(halves)]
    chosen = [rows[n] for half in halves for n in half]
    networks, training = dict(forms.networks), {name: len(found) for name, found in sets.items()}
    for variant, readers in (GENERAL, [{}, {}]), (TUNED, adapters):
        inferences = (each for half in map(tuner.infer, halves, readers) for each in half)
        readings = list(map(as_reading, chosen, inferences))
        trained, odds = train(chosen, readings, variant)
        networks, training[variant] = networks | trained, report(chosen, readings, odds)
    held_out = dict(zip((row.key for row in chosen), odds.logsumexp(-1).tolist(), strict=True))
    about = verifier.reader.fingerprint, training, held_out, merged(adapters)
    save_heads(SupportHeads(networks, calibration, *about), out)


if __name__ == "__main__":
    typer.run(main)
