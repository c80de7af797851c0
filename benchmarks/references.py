"""Do our baselines give what `lm-polygraph` and `selfcheckgpt` give, on the same inputs?

Those packages need an environment of their own; name its Python. It runs `references_theirs.py`.
"""

import json
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import typer

from groundling.engines.loading import load_model
from groundling.files.cases import Case
from groundling.files.runs import open_run_for
from groundling.lab import quieten
from groundling.lab.benches.cache import Cache
from groundling.lab.benches.detectors import build_detectors, parse_detectors
from groundling.lab.benches.detectors.scoring import score_texts
from groundling.lab.benches.harness import DetectorOptions, Harness
from groundling.lab.benches.items import SENTENCE, Item, Piece, whole
from groundling.lab.benches.sets import load_set
from groundling.lab.benches.texts import Sample, Text, encode

MODEL = "openai-community/gpt2"
WHITE_BOX = ["pp-max", "pp-min", "pp-mean", "pe-max", "pe-min", "pe-mean", "rauq"]
SELFCHECK = ["selfcheck-ngram", "selfcheck-ngram-mean", "selfcheck-bertscore", "selfcheck-nli"]


def passages(count: int) -> list[dict[str, list[str] | str]]:
    """One HELM writer's sentences, with three other writers' passages standing in for samples."""
    items = [item for item in load_set("helm", "dev", 0).entries if isinstance(item, Item)]
    found = []
    for source in list(dict.fromkeys(item.source for item in items))[:count]:
        first, *others = (item for item in items if item.source == source)
        found.append(
            {
                "prompt": str(first.case.prompt),
                "sentences": [first.case.text[start:end] for start, end in first.sentences],
                "samples": [item.case.text.strip() for item in others[:3]],
            }
        )
    return found


def with_samples(harness: Harness, passage: dict) -> Text:
    answer, spans = "", []
    for sentence in passage["sentences"]:
        answer += f" {sentence}"
        spans.append((len(answer) - len(sentence), len(answer)))
    pieces = [Piece(SENTENCE, span, False) for span in spans]
    text = encode(harness.model, Item(Case(passage["prompt"], answer), pieces, boundaries=spans))
    text.samples = [Sample(sample, 0.0, False) for sample in passage["samples"]]
    return text


def our_scores(given: list[dict], written: list[str]) -> dict[str, list[float]]:
    scores: dict[str, list[float]] = {name: [] for name in WHITE_BOX}
    with open_run_for(None, "bench", {}) as run:
        harness = Harness(
            load_model(MODEL, dtype="float32"), Cache(run), DetectorOptions(), lambda *_: None
        )
        texts = [
            encode(harness.model, Item(Case(passage["prompt"], text), [whole(text, False)]))
            for passage, text in zip(given, written, strict=True)
        ]
        for scored in score_texts(
            harness, texts, build_detectors(harness, parse_detectors(WHITE_BOX))
        ):
            for name, outcome in scored.outcomes.items():
                scores[name] += outcome.values
        for detector in build_detectors(harness, parse_detectors(SELFCHECK)):
            detector.prepare()
            found = (detector.score(with_samples(harness, passage)) for passage in given)
            scores[detector.name] = [score for each in found for score in each]
    return scores


def main(python: Path, prompts: int = 8) -> None:
    quieten()
    given = passages(prompts)
    with TemporaryDirectory() as folder:
        file = Path(folder, "exchange.json")
        file.write_text(json.dumps({"model": MODEL, "passages": given}))
        subprocess.run([python, Path(__file__).with_name("references_theirs.py"), file], check=True)
        theirs = json.loads(file.read_text())
    print(theirs["versions"])
    for name, ours in our_scores(given, theirs["written"]).items():
        gaps, r = np.abs(np.subtract(ours, theirs[name])), np.corrcoef(ours, theirs[name])[0, 1]
        print(f"{name:22}{len(ours):3} scores, largest gap {gaps.max():.1e}, correlation {r:.6f}")


if __name__ == "__main__":
    typer.run(main)
