"""`tune` beside `calibrate` on the same labels, in a domain that the verifier never saw.

python benchmarks/tuning.py FOLDER dispatch --minutes 15

A set is a name in `support_sets.py`. Its groups give a log of `--labels` answers, and the others
are the test.
"""

from pathlib import Path

import typer
from support import figures, sample, scores
from support_sets import SETS, Row

from groundling import defaults, lab
from groundling.files.saving import write_lines
from groundling.lab.labels.recalibration import Recalibration
from groundling.probes.file import load_probe
from groundling.support.calibration import verifier_calibration


def calibrated(scored: Path, sheet: Path, found: list[Row], verifier: str) -> list[Row]:
    """Return the results as the probe that `calibrate` writes would give them."""
    lab.calibrate(scored, sheet, out=(out := scored.with_suffix(".safetensors")))
    new, old = load_probe(out).support, verifier_calibration(verifier)
    line = Recalibration(new.slope / old.slope, new.intercept - old.intercept, new)
    judged = (line.score([risk for _, _, risk in each["sentences"]]) for each in found)
    return [
        each | {"risk": risk, "flagged": flagged}
        for each, (risk, flagged) in zip(found, judged, strict=True)
    ]


def sheet_for(known: list[Row], log: Path, verifier: str) -> tuple[Path, Path]:
    """Score the log as a user would, and return that file and the labels, by the log's ids."""
    scored, sheet = log.with_suffix(".scored.jsonl"), log.with_suffix(".labels.jsonl")
    lab.check(log, model=None, verifier=verifier, out=scored)
    rows = (
        {"id": number, "label": row["label"], "answer": row["answer"]}
        | {"spans": [[a, b] for a, b, wrong in row.get("sentences", ()) if wrong]}
        for number, row in enumerate(known, 1)
    )
    write_lines(sheet, rows)
    return scored, sheet


def main(
    folder: Path,
    name: str,
    labels: int = 200,
    tested: int = 200,
    minutes: float = defaults.TUNING_MINUTES,
    verifier: str = defaults.VERIFIER,
) -> None:
    lab.quieten()
    folder.mkdir(parents=True, exist_ok=True)
    rows = sample(SETS[name](), None, None)
    known, seen = rows[:labels], {row["group"] for row in rows[:labels]}
    test = [row for row in rows if row["group"] not in seen][:tested]
    log, out = folder / f"{name}.jsonl", folder / f"{name}.safetensors"
    keys = "prompt", "context", "answer"
    write_lines(log, ({"id": n} | {k: row[k] for k in keys} for n, row in enumerate(known, 1)))
    scored, sheet = sheet_for(known, log, verifier)
    lab.tune(log, labels=sheet, scored=scored, out=out, minutes=minutes, verifier=verifier).show()
    results = {"as shipped": scores(verifier, test, folder)}
    results["calibrated"] = calibrated(scored, sheet, results["as shipped"], verifier)
    if out.exists():
        results["tuned"] = scores(str(out), test, folder)
    for system, found in results.items():
        print(f"{name}, {len(test)} answers: {system}", *figures(test, found), sep="\n    ")


if __name__ == "__main__":
    typer.run(main)
