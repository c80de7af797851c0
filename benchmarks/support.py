"""The verifiers on labelled answers, beside the last release's, the untuned model and a control.

python benchmarks/support.py FOLDER everyday bump my.jsonl --system default --system release

A set is a name in `support_sets.py`, or a file in that shape. The folder keeps every score, so a
stopped run resumes, and a larger `--groups` only adds to it.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path
from time import process_time

import numpy as np
import torch
import typer
from support_sets import SETS, Row, from_file
from versions import RELEASE, versions

from groundling import Monitor, defaults, lab
from groundling.conversation import call_texts, converse
from groundling.engines.int8.matrix import Int8Linear
from groundling.files.runs import digest
from groundling.lab.stats import aurocs, estimate, has_both, resample
from groundling.probes.heads import answer_risk
from groundling.scoring.verdict import UnscoredError, unchecked_answer
from groundling.support import language
from groundling.support.adapter import adapter_for
from groundling.support.models.deberta import BlockInput
from groundling.support.models.loading import untuned_reader
from groundling.support.models.reader import Reader
from groundling.text.sentences import sentence_spans
from groundling.text.words import content_words

Scorer = Callable[[Row], Row]  # gives an answer's risk, flag, sentences and processor seconds

CONTROL, UNTUNED, LAST = "new-words", "untuned", "release"
JOINED = "joined"  # the default verifier with the default model's states, as `check` runs it
_POSITIONS = 512  # of the untuned model
_FRAMES = {"system": "{}", "user": "The user said: {}", "tool": "The result was: {}"}


def by_monitor(monitor: Monitor, row: Row) -> Row:
    began = process_time()
    try:
        answer = monitor.check(row["prompt"], row["answer"], context=row["context"])
    except UnscoredError:  # a system message is the only evidence, and doesn't decide
        answer = unchecked_answer(row["answer"], "", "")
    sentences = [(each.start, each.end, each.risk) for each in answer.sentences]
    found = {"risk": answer.risk, "flagged": answer.flagged, "sentences": sentences}
    return found | {"seconds": process_time() - began}


def by_sentence(risk: Callable[[str, str], float], row: Row) -> Row:
    """Score each sentence alone, against all the evidence as plain text."""
    conversation, text, began = (
        converse(row["prompt"], row["context"]),
        row["answer"],
        process_time(),
    )
    parts = list(conversation.unplaced)
    for message in conversation.messages:
        parts += [f"The assistant called {call}." for call in call_texts(message)]
        parts.append(_FRAMES.get(message["role"], "").format(message["content"]))
    sentences = [(a, b, risk("\n".join(parts), text[a:b])) for a, b in sentence_spans(text)]
    risks = [each for _, _, each in sentences]
    found = {"risk": answer_risk(risks), "flagged": max(risks) > 0.5, "sentences": sentences}
    return found | {"seconds": process_time() - began}


def new_words(evidence: str, sentence: str) -> float:
    """A count, squeezed so that the counts of an answer's sentences add up."""
    return 1 - 0.8 ** len(content_words(sentence) - content_words(evidence))


def doubt(reader: Reader, evidence: str, sentence: str) -> float:
    """The model as its maker runs it, on the likeliest of windows that overlap by a fifth."""
    model, ids, own = reader.model, reader.tokens(evidence)[0], reader.tokens(sentence)[0][:256]
    size = _POSITIONS - len(own) - 3
    starts = range(0, max(1, len(ids) - size // 5), size - size // 5)
    texts = [BlockInput(model.embed([1, *ids[at : at + size], 2, *own, 2])) for at in starts]
    states = (model.run([each], range(len(model.blocks)))[0] for each in texts)
    return min(float(model.doubt(each[0]).sigmoid()) for each in states)


def scorer(system: str, stack: ExitStack) -> Scorer:
    if system == CONTROL:
        return partial(by_sentence, new_words)
    if system == UNTUNED:
        cpu = torch.device("cpu")
        reader = untuned_reader(adapter_for().layout, cpu, lambda _, w, b: Int8Linear.of(w, b))
        return partial(by_sentence, cache(partial(doubt, reader)))
    if system == LAST:
        script = str(Path(__file__).with_name("support_release.py"))
        return partial(stack.enter_context(versions(script, RELEASE))[0].run, "score")
    monitor = Monitor.load() if system == JOINED else Monitor.load(None, verifier=system)
    monitor.check("Where?", "It is 2 km away.", context="It is 2 m away.")  # loads all its parts
    return partial(by_monitor, monitor)


def sample(rows: Iterator[Row], groups: int | None, each: int | None) -> list[Row]:
    """Return a fixed sample: so many groups, and so many rows of each."""
    found: dict[str, list[Row]] = {}
    for row in sorted(rows, key=lambda row: (digest([row["group"]]), digest([row]))):
        found.setdefault(row["group"], []).append(row)
    return [row for group in [*found.values()][:groups] for row in group[:each]]


def scores(system: str, rows: list[Row], folder: Path) -> list[Row]:
    name = system.replace("/", "-")
    if system not in (CONTROL, UNTUNED, LAST):
        adapter = adapter_for(None if system == JOINED else system)
        others = [adapter_for(defaults.FAST).checksum]  # which judges other languages
        name += f"-{digest([adapter.checksum, asdict(adapter.calibration), *others])[:16]}"
    (path := folder / f"{name}.jsonl").touch()
    known = dict(map(json.loads, path.read_bytes().splitlines()))
    if new := {key: row for row in rows if (key := digest([row])) not in known}:
        with ExitStack() as stack, path.open("a") as file:
            score = scorer(system, stack)
            for key, row in new.items():
                known[key] = score(row)
                print(json.dumps([key, known[key]]), file=file, flush=True)
    return [known[digest([row])] for row in rows]


def told(measure: Callable[[np.ndarray], np.ndarray], groups: list[str]) -> str:
    with np.errstate(invalid="ignore"):
        found = estimate(resample(lambda weights: {"": measure(weights)}, groups)[""])
    return "{:.3f} ({:.2f}–{:.2f})".format(found["value"], *found["interval"]) if found else "none"


def auroc(risks: list[float], wrong: list[bool], groups: list[str]) -> str:
    return told(partial(aurocs, np.array(risks), np.array(wrong, bool)), groups)


def share(hits: list[bool], among: np.ndarray, groups: list[str]) -> str:
    figure = told(lambda weights: weights @ (hits & among) / (weights @ among), groups)
    return f"{(hits & among).sum()} of {among.sum()}, {figure}"


def risk_of(found: Row, start: int, end: int) -> float:
    return answer_risk([risk for a, b, risk in found["sentences"] if a < end and start < b])


def figures(rows: list[Row], found: list[Row]) -> Iterator[str]:
    wrong, groups = np.array([row["label"] for row in rows], bool), [row["group"] for row in rows]
    flagged = [each["flagged"] for each in found]
    if has_both(wrong):
        yield f"AUROC by answer {auroc([each['risk'] for each in found], wrong.tolist(), groups)}"
    marks = [
        (risk_of(each, start, end), label, row["group"], number)
        for number, (row, each) in enumerate(zip(rows, found, strict=True))
        for start, end, label in row.get("sentences", ())
    ]
    if marks:
        yield f"AUROC by sentence {auroc(*map(list, [*zip(*marks, strict=True)][:3]))}"
        placed = {number for risk, label, _, number in marks if label and risk > 0.5}
        hits = [number in placed and each for number, each in enumerate(flagged)]
        yield f"wrong flagged at the right sentence {share(hits, wrong, groups)}"
        risks, labels, among, _ = map(np.array, zip(*marks, strict=True))
        yield f"right sentences flagged {share((risks > 0.5).tolist(), ~labels, among.tolist())}"
    yield f"wrong flagged {share(flagged, wrong, groups)}"
    yield f"right flagged {share(flagged, ~wrong, groups)}"
    yield f"flag right {share((flagged == wrong).tolist(), np.ones_like(wrong), groups)}"
    yield f"processor seconds an answer {np.mean([each['seconds'] for each in found]):.2f}"
    missed = (
        row.get("kind") for row, each in zip(rows, flagged, strict=True) if each != row["label"]
    )
    if kinds := Counter(filter(None, missed)):
        yield f"missed by kind {dict(kinds)}"


def main(
    folder: Path,
    sets: list[str],
    system: list[str] | None = None,
    groups: int | None = None,
    each: int | None = None,
    also: list[str] | None = None,
) -> None:
    """Score so many `groups` of each set, and `each` answers of a group; without them, all.

    `also` has languages judged that would be unchecked. Give such a run a folder of its own.
    """
    language.LANGUAGES += (*(also or ()),)
    lab.quieten()
    folder.mkdir(parents=True, exist_ok=True)
    for name in sets:
        rows = sample(SETS[name]() if name in SETS else from_file(Path(name)), groups, each)
        for one in [*(system or (defaults.VERIFIER, defaults.FAST, LAST, UNTUNED)), CONTROL]:
            lines = figures(rows, scores(one, rows, folder))
            print(f"{name}, {len(rows)} answers: {one}", *lines, sep="\n    ", flush=True)


if __name__ == "__main__":
    typer.run(main)
