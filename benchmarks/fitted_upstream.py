"""A server's risks on test questions, before and after `fit --upstream`.

python benchmarks/fitted_upstream.py URL WRITER PROBE
"""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import typer
from probes import SHORT, questions

from groundling import Answer, Monitor, lab
from groundling.lab.stats import auroc, calibration_error, interval
from groundling.probes.finding import PORTABLE, open_probe
from groundling.text.matching import is_wrong


def main(url: str, writer: str, probe: Path, count: int = 64) -> None:
    """Each question is asked once, since the two probes differ only in their calibration."""
    lab.quieten()
    asked = [each for name in SHORT for each in questions(name, "test")[:count]]
    with Monitor.load(upstream=url, writer=writer, verifier="none") as monitor:

        def ask(question: str) -> Answer:
            return monitor.ask(question, max_new_tokens=32, temperature=0)

        with ThreadPoolExecutor(4) as pool:
            answers = list(pool.map(ask, (each.question for each in asked)))
    marked = [
        (first.risk, len(first.text), label, each.question)
        for each, answer in zip(asked, answers, strict=True)
        for first in answer.sentences[:1]
        if (label := is_wrong(each.question, each.answers, first.text)) is not None
    ]
    risks, lengths, wrong, groups = map(np.array, zip(*marked, strict=True))
    print(f"{len(wrong)} answers, {wrong.sum()} wrong; AUROC {auroc(risks, wrong):.3f}", end="")
    print(f", length {auroc(lengths.astype(float), wrong):.3f}")
    logits = np.log(risks.clip(1e-4) / (1 - risks).clip(1e-4))  # the portable probe's own
    for name in PORTABLE, probe:
        calibration = open_probe(name).calibration
        found = np.array(list(map(calibration.risk, logits)))
        flagged, spread = (
            found > calibration.threshold,
            interval(calibration_error, found, wrong, groups.tolist()),
        )
        print(
            f"{name}: calibration error {calibration_error(found, wrong):.3f} {spread}; "
            f"flags {flagged[wrong].mean():.0%} of wrong and {flagged[~wrong].mean():.0%} of right"
        )


if __name__ == "__main__":
    typer.run(main)
