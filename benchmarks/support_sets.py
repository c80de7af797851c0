"""Support on the test splits of RAGTruth, SummEdits and BUMP, beside its parts and the controls.

`--heads FILE` adds heads that `training/support.py --without ragtruth --out FILE` made.
"""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import typer

from groundling import defaults, lab
from groundling.answer import Sentence
from groundling.lab.benches.detectors.support import VerifierAlone
from groundling.lab.benches.texts import Text
from groundling.lab.stats import estimate, resample
from groundling.scoring.verdict import answer_verdict
from groundling.support.heads import load_heads
from groundling.support.judge import SupportJudge
from groundling.support.models.reader import has_bfloat16
from groundling.support.verifier import Verifier

SOURCES = {"ragtruth": 120, "summedits": 45, "bump": 40}
OURS = ["support", "verifier", "support-states", "probe"]
Row = dict[str, Any]


class OtherHeads(VerifierAlone):
    name = "other-heads"

    def __init__(self, path: Path) -> None:
        self._heads = load_heads(path)
        self._verifier = Verifier(defaults.VERIFIER, "auto", self._heads)

    def prepare(self) -> None:
        pass

    def judge(self, text: Text) -> SupportJudge:
        conversation, heads = text.item.case.conversation(), self._heads
        return SupportJudge(self._verifier, conversation, heads.calibration, None, heads=heads)


def told(figure: Row) -> str:
    return "{:.3f} ({:.2f} to {:.2f})".format(figure["value"], *figure["interval"])


def flags_by_answer(rows: list[Row], name: str) -> str:
    """Of the answers that `check` would flag at its default level."""
    answers, risks = [], defaultdict(list)
    for row in rows:
        if row["level"] == "answer":
            answers.append(row)
        elif row["level"] == "sentence":
            risks[len(answers) - 1].append(row["scores"][name])
    calibration, wrong = load_heads().calibration, np.array([row["label"] for row in answers])
    scored = ([Sentence("", 0, 0, risk, False) for risk in each] for each in risks.values())
    flagged = np.array([answer_verdict(each, calibration, calibration, None)[1] for each in scored])
    groups = [row["prompt"] + row["id"].rpartition("/")[0] for row in answers]
    drawn = resample(lambda w: {"f1": 2 * w @ (flagged * wrong) / (w @ (flagged + wrong))}, groups)
    long = np.array([len(each) >= 10 for each in risks.values()])
    kinds = {"wrong": wrong == 1, "right": wrong == 0, "right and long": (wrong == 0) & long}
    counts = (f"{flagged[on].sum()} of {on.sum()} {kind}" for kind, on in kinds.items())
    return f"F1 {told(estimate(drawn['f1']))}; flagged {', '.join(counts)}"


def riskier_twins(rows: list[Row], name: str) -> Row:
    """The share of pairs in which the edited summary is riskier. A tie counts half."""
    right, edited = (np.array([row["scores"][name] for row in rows[at::2]]) for at in (0, 1))
    wins = (np.sign(edited - right) + 1) / 2
    drawn = resample(lambda w: {"share": w @ wins / w.sum(axis=1)}, [r["text"] for r in rows[::2]])
    return estimate(drawn["share"])


def lines(name: str, report: lab.BenchReport) -> Iterator[str]:
    for result in report.summary["results"]:
        if result["level"] == "span":
            continue
        yield f"\n{name} {result['part'] or 'all'}, by {result['level']}: {result['examples']}"
        for detector, found in result["detectors"].items():
            error = found.get("calibration_error")
            if found.get("auroc"):
                calibration = f"  calibration error {error['value']:.3f}" if error else ""
                yield f"  {detector:15} AUROC {told(found['auroc'])}{calibration}"
    scored = set.intersection(*({*row["scores"]} for row in report.scores))
    for detector in sorted(scored):
        if name == "bump":
            yield f"{detector}: riskier twin {told(riskier_twins(report.scores, detector))}"
        if name == "ragtruth" and detector in ("support", "verifier", OtherHeads.name):
            yield f"{detector}: by answer, {flags_by_answer(report.scores, detector)}"


def main(
    folder: Path,
    only: list[str] | None = None,
    detector: list[str] | None = None,
    heads: Path | None = None,
    split: str = "test",
    limit: int | None = None,
) -> None:
    lab.quieten()
    folder.mkdir(parents=True, exist_ok=True)
    detectors = [OtherHeads(heads)] if heads else detector or OURS
    dtype = "bfloat16" if has_bfloat16() else "float32"
    for name in only or SOURCES:
        out, sources = folder / f"{name}.jsonl", limit or SOURCES[name]
        options: Row = {"split": split, "limit": sources, "out": out, "dtype": dtype}
        print(*lines(name, lab.bench(name, detectors=detectors, **options)), sep="\n", flush=True)


if __name__ == "__main__":
    typer.run(main)
