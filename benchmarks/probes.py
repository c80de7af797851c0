"""Probes without a context, on the test splits: python benchmarks/probes.py FOLDER --model NAME

The model's answers and states are kept in FOLDER, so further probes are scored in seconds.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np
import typer

from groundling import defaults, lab
from groundling.conversation import Conversation
from groundling.engines import identity
from groundling.engines.base import Engine
from groundling.engines.loading import load_model
from groundling.engines.readings import Layer, Readings
from groundling.engines.tokenizer import EncodedPrompt
from groundling.files.corpus import Article
from groundling.files.runs import Run, open_run
from groundling.lab.data.descriptions import BENCH_TOPICS
from groundling.lab.data.pararel import BENCH_RELATIONS, FactQuestion, load_questions
from groundling.lab.data.questions import load_everyday, load_nq_open, load_triviaqa
from groundling.lab.data.splits import split_of
from groundling.lab.data.wikipedia import load_wikipedia
from groundling.lab.fitting.datasets.descriptions import best_known, decided, describe
from groundling.lab.fitting.datasets.drafts import DraftAnswer, write_drafts
from groundling.lab.fitting.datasets.examples import (
    Example,
    Labelled,
    encode_opening,
    read_shard,
    write_shard,
)
from groundling.lab.fitting.datasets.labelling import in_batches
from groundling.lab.fitting.datasets.questions import answer, unanswered
from groundling.lab.fitting.recipes import DEFAULT, find_recipe, stored_layers
from groundling.lab.stats import (
    Figures,
    Floats,
    auroc,
    aurocs,
    calibration_error,
    calibration_errors,
    estimate,
    resample,
)
from groundling.probes.finding import open_probe, probe_for
from groundling.scoring.setup import Setup
from groundling.support.language import language_code
from groundling.support.loading import VerifierLoader
from groundling.text.language import ENGLISH
from groundling.text.matching import can_be_marked, is_wrong, matches, unasked
from groundling.text.sentences import sentence_spans
from groundling.text.words import DECLINES

SHORT = "triviaqa", "nq-open", "pararel", "everyday"
LONG = "descriptions"  # labelled by ParaRel's facts
ARTICLES = "articles"  # long answers too, labelled by the verifier as in `fit`


def questions(name: str, split: str) -> list[FactQuestion]:
    if load := {"triviaqa": load_triviaqa, "nq-open": load_nq_open, "everyday": load_everyday}.get(
        name
    ):
        found = load(split)
    else:
        facts = load_questions(BENCH_TOPICS if name == LONG else BENCH_RELATIONS)
        found = [fact for fact in facts if split_of(fact.subject) == split]
    found = [each for each in found if can_be_marked(each.question, each.answers)]
    return Random(0).sample(found, len(found))


def described(model: Engine, facts: Sequence[FactQuestion], layers: list[Layer]) -> list[Labelled]:
    planned = []
    for fact in facts:
        topic, truth = BENCH_TOPICS[fact.relation], list(fact.answers)
        prompt = (topic.request if model.tokenizer.is_chat else topic.opening)(fact.subject)
        planned.append(Example(LONG, fact.relation, prompt, "", "", [], truth, False))
    drafts = [
        DraftAnswer(encode_opening(model.tokenizer, each.prompt, ""), "", False) for each in planned
    ]
    write_drafts(model, drafts, layers, 80)
    return [
        (replace(example, text=draft.text, pieces=draft.pieces), Readings.join(draft.steps))
        for example, draft in zip(planned, drafts, strict=True)
        if draft.pieces
    ]


def answers(model: Engine, run: Run, name: str, split: str, count: int) -> Iterator[Labelled]:
    layers = run.settings["layers"]
    batches = in_batches(questions(name, split)[:count], 64)
    for number, batch in enumerate(batches):
        if not run.has(shard := f"{name}-{split}-{number}-{len(batch)}"):
            short = [unanswered(model, each) for each in batch]
            made = described(model, batch, layers) if name == LONG else answer(model, short, layers)
            write_shard(run, shard, made)
        yield from read_shard(run, shard)


def articles(model: Engine, run: Run, split: str, count: int) -> Iterator[Labelled]:
    """Yield long answers. `truth` has the start, the end and the label of each decided sentence."""
    subjects = [each for each in load_wikipedia() if split_of(each.title) == split]
    verifier = VerifierLoader(None, "cpu")

    def with_labels(article: Article, answer: Labelled) -> Labelled:
        found = (each for each, _ in decided(answer, article, verifier))
        truth = [f"{len(e.lead)} {len(e.lead + e.text)} {e.wrong:d}" for e in found]
        return replace(answer[0], truth=truth), answer[1]

    for number, batch in enumerate(in_batches(best_known(subjects, 0)[:count], 32)):
        if not run.has(shard := f"{ARTICLES}-{split}-{number}-{len(batch)}"):
            made = describe(model, batch, run.settings["layers"])
            write_shard(run, shard, [with_labels(*pair) for pair in made])
        yield from read_shard(run, shard)


class Marked(NamedTuple):
    """A labelled sentence."""

    set: str
    answer: Labelled
    span: tuple[int, int]
    wrong: bool | None
    strictly: bool | None  # by the matching of the first release


def marked(name: str, pair: Labelled) -> list[Marked]:
    example = pair[0]
    text, question = example.text, example.prompt or example.lead
    if name == ARTICLES:
        labels = ([*map(int, each.split())] for each in example.truth)
        return [
            Marked(name, pair, (start, end), bool(wrong), bool(wrong))
            for start, end, wrong in labels
            if language_code(text[start:end].strip()) == ENGLISH
        ]
    if name == LONG:
        whole = (
            text if text.endswith(".") else text[: [0, *(b for _, b in sentence_spans(text))][-2]]
        )
        marks = BENCH_TOPICS[example.group].marks(whole, example.truth)
        return [Marked(name, pair, span, wrong, wrong) for span, wrong in marks.items()]
    if DECLINES.search(text) or text.endswith((":", "?")) or not text.strip():
        return []
    strictly = not matches(text, unasked(question, example.truth))
    return [Marked(name, pair, (0, len(text)), is_wrong(question, example.truth, text), strictly)]


def risk_of(setup: Setup, stored: list[Layer], each: Marked) -> float:
    """Through the scorer that `ask` uses."""
    example, readings = each.answer
    ids = encode_opening(setup.model.tokenizer, example.prompt, example.lead, (), example.history)
    scorer = setup.scorer(EncodedPrompt(ids), Conversation([], [], []))
    states = readings.states[:, list(map(stored.index, setup.probe.layers))].float()
    for step in replace(readings, states=states).steps(example.pieces):
        scorer.push(step)
    scorer.finish()
    start, end = each.span
    return max(s.risk for s in scorer.answer("").sentences if s.start < end and s.end > start)


def baselines(sentences: list[Marked]) -> dict[str, Floats]:
    def uncertainties(each: Marked) -> np.ndarray:
        ends = np.cumsum(list(map(len, each.answer[0].pieces)))
        return each.answer[1].uncertainty.numpy()[
            (ends > each.span[0]) & (ends <= each.span[1] + 1)
        ]

    found = list(map(uncertainties, sentences))
    return {
        f"{pool.__name__} {name}": np.array([pool(each[:, column]) for each in found], dtype=float)
        for column, name in enumerate(["surprisal", "entropy"])
        for pool in (np.max, np.mean, np.sum)
    } | {"length": np.array([float(len(each)) for each in found])}


def calibration_floor(risks: Floats) -> float:
    """The mean calibration error that chance leaves on so few risks, if each is exactly right."""
    drawn = np.random.default_rng(0).random((200, len(risks))) < risks
    return round(float(np.mean([calibration_error(risks, wrong) for wrong in drawn])), 3)


def report(
    sentences: list[Marked], risks: Floats, level: float, first: Floats, label: str
) -> dict[str, object]:
    """Means are over the short sets with at least five of each class. `first` is compared with."""
    known = np.array([getattr(each, label) is not None for each in sentences])
    wrong = np.array([bool(getattr(each, label)) for each in sentences])
    sets = np.where(known, [each.set for each in sentences], "")
    usable = [name for name in SHORT if min(np.bincount(wrong[sets == name], minlength=2)) >= 5]
    others, short = baselines(sentences), np.isin(sets, SHORT)

    def mean_auroc(scores: Floats, weights: Floats) -> Floats:
        return np.mean([aurocs(scores, wrong, weights * (sets == name)) for name in usable], axis=0)

    once = {
        name: float(mean_auroc(each, np.ones((1, len(sets))))[0]) for name, each in others.items()
    }
    best, long = max(once, key=once.__getitem__), [n for n in (LONG, ARTICLES) if n in sets]
    best_on = {
        name: max(others, key=lambda each: auroc(others[each][sets == name], wrong[sets == name]))
        for name in long
    }

    def measure(weights: Floats) -> Figures:
        def mean(values: Floats, among: Floats) -> Floats:
            with np.errstate(invalid="ignore"):
                return weights @ (values * among) / (weights @ among)

        own = mean_auroc(risks, weights)
        found = {
            "AUROC": own,
            f"over {best}": own - mean_auroc(others[best], weights),
            "over the first probe": own - mean_auroc(first, weights),
            "calibration error": calibration_errors(risks, wrong, weights * short),
            "risk of right everyday answers": mean(risks, (sets == "everyday") & ~wrong),
        }
        for name in long:
            among, rival = weights * (sets == name), others[best_on[name]]
            found[f"{name}, AUROC"] = ours = aurocs(risks, wrong, among)
            found[f"{name}, over {best_on[name]}"] = ours - aurocs(rival, wrong, among)
            found[f"{name}, length"] = aurocs(others["length"], wrong, among)
            found[f"{name}, calibration error"] = calibration_errors(risks, wrong, among)
        kinds = {"short": short, **{name: sets == name for name in ("everyday", *long)}}
        return found | {
            f"{name} {'wrong' if side else 'right'}, flagged": mean(risks > level, chosen)
            for name, among in kinds.items()
            for side in (False, True)
            if (chosen := among & (wrong == side)).any()
        }

    groups = [each.answer[0].prompt + each.answer[0].lead for each in sentences]
    figures = {name: estimate(values) for name, values in resample(measure, groups).items()}
    caught = [
        (risks[(sets == s) & wrong] > np.quantile(risks[(sets == s) & ~wrong], 0.9)).mean()
        for s in usable
    ]
    each_set = {
        name: [
            round(float(aurocs(x, wrong, 1.0 * (sets == name)[None])[0]), 3)
            for x in (risks, others[best])
        ]
        for name in usable
    }
    return {
        "answers, wrong": (int(short.sum()), int((short & wrong).sum())),
        **{f"{n}, wrong": (int((sets == n).sum()), int(wrong[sets == n].sum())) for n in long},
        **{name: f"{f['value']:.3f} {np.round(f['interval'], 3)}" for name, f in figures.items()},
        **{f"{n}, calibration error by chance": calibration_floor(risks[sets == n]) for n in long},
        **{f"{n}, mean risk": round(float(risks[sets == n].mean()), 3) for n in long},
        "wrong ones caught at 10 % false alarms": round(float(np.mean(caught)), 3),
        "best baseline, length": (round(once[best], 3), round(once["length"], 3)),
        "by set, with that baseline": each_set,
        "level": round(level, 3),
    }


def main(
    folder: Path,
    model: str = defaults.MODEL,
    probe: list[str] | None = None,
    count: int = 256,
    long: int = 0,
    subjects: int = 0,
    dtype: str = "auto",
    split: str = "test",
    strict: bool = False,
) -> None:
    """`--probe own` is the one that ships. `--strict` marks as the first release did.

    `--long` and `--subjects` count the long answers that ParaRel and the verifier label.
    """
    lab.quieten()
    engine = load_model(model, dtype=dtype)
    layers = stored_layers(find_recipe(DEFAULT), engine, ())
    settings = {"model": identity.describe(engine), "layers": layers}
    with open_run(folder / model.rpartition("/")[2], "probes", settings) as run:
        sentences = [
            sentence
            for name in (*SHORT, LONG)
            for pair in answers(engine, run, name, split, long if name == LONG else count)
            for sentence in marked(name, pair)
        ]
        for pair in articles(engine, run, split, subjects) if subjects else ():
            sentences += marked(ARTICLES, pair)
    first = None
    for name in probe or ():
        setup = Setup(
            engine, probe_for(engine, None if name == "own" else open_probe(name)), None, "auto"
        )
        risks = np.array([risk_of(setup, layers, each) for each in sentences])
        first = risks if first is None else first
        figures = report(sentences, risks, setup.level(), first, "strictly" if strict else "wrong")
        print(name, *(f"  {key}: {value}" for key, value in figures.items()), sep="\n")


if __name__ == "__main__":
    typer.run(main)
