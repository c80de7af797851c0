"""Live grounding on text that `fit` never saw: XQuAD questions, and traced conflicts.

`xquad` and `evidence` share the model's answers, which are kept in a run folder.
"""

import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from time import perf_counter

import numpy as np
import typer

from groundling import Answer, Monitor, defaults
from groundling.conversation import converse
from groundling.engines.identity import describe
from groundling.engines.quiet import quieten
from groundling.files.runs import open_run
from groundling.lab.data import pararel
from groundling.lab.data.xquad import XquadQuestion, load_xquad
from groundling.lab.facts.quiz.prompts import NEXT_TOKEN, fill
from groundling.lab.fitting.datasets.examples import write_shard
from groundling.lab.fitting.datasets.grounding.replies import (
    Answered,
    Task,
    TaskReply,
    answer_tasks,
    ask,
    request_text,
)
from groundling.lab.fitting.datasets.grounding.sources import read_replies
from groundling.lab.fitting.datasets.labelling import LabelSource
from groundling.lab.fitting.recipes import RECIPES, stored_layers
from groundling.lab.stats import Flags, Floats, auroc, balanced_accuracy, interval, macro_f1, share
from groundling.lab.traces.detector import FEATURE_SETS, table
from groundling.lab.traces.records import Traced, TraceOutcome, load_traces
from groundling.lab.traces.tuning import GRIDS, Examples, train
from groundling.scoring.evidence import with_evidence
from groundling.scoring.grounding import GroundingScorer
from groundling.scoring.risk import RiskScorer
from groundling.scoring.scorer import Scorer
from groundling.text.sentences import sentence_spans
from groundling.text.words import Sources, Words, fold
from groundling.writers.replay import replay, surprisals

METHODS = ("head", "contrast", "overlap")
_ANSWER_TOKENS, _PAIRS_A_SHARD = 40, 2

app = typer.Typer(add_completion=False)


def scored(monitor: Monitor, answered: Answered, method: str) -> Answer:
    """What `check` would give. The states must be those of the probe's layers."""
    (reply, readings), probe = answered, monitor._probe
    sources = Sources(reply.documents, reply.prompt)
    grounder = GroundingScorer(probe, method, sources)
    scorer = Scorer(RiskScorer(probe, sources), None, False, grounder)
    for step in readings.steps(reply.pieces, reply.without):
        scorer.push(step)
    scorer.finish()
    return scorer.answer(monitor._model.name)


def grounding(monitor: Monitor, answered: Answered, method: str) -> float:
    """The first sentence's. Overlap is the share of its claims' words that the context holds."""
    if method != "overlap":
        return scored(monitor, answered, method).sentences[0].grounding or 0.0
    reply, words = answered[0], Words()
    sources = Sources(reply.documents, reply.prompt)
    words.push(reply.text)
    held = [sources.holds(word.stem) for word in words.words]
    return float(np.average(held, weights=[word.claim(sources) for word in words.words]))


def paired(test: bool, questions: int) -> Iterator[list[tuple[XquadQuestion, str]]]:
    """Two paragraphs of different articles at a time, and each one's questions with both."""
    paragraphs = defaultdict[str, list[XquadQuestion]](list)
    for item in load_xquad(test=test):
        paragraphs[item.paragraph].append(item)
    left = random.Random(0).sample(list(paragraphs.values()), len(paragraphs))
    while questions > 0:
        first = left.pop()
        second = left.pop(next(i for i, each in enumerate(left) if each[0].title != first[0].title))
        items = [*first, *second][:questions]
        questions -= len(items)
        yield [(item, given[0].paragraph) for given in (first, second) for item in items]


def xquad_answers(
    monitor: Monitor, folder: Path, test: bool, questions: int
) -> list[tuple[XquadQuestion, Answered]]:
    model, pairs = monitor._model, list(paired(test, questions))
    layers = stored_layers(RECIPES["entities"], model, ())[:-1]
    settings = {"model": describe(model), "test": test, "questions": questions}
    source = LabelSource("answers", 0, iter(()))
    with open_run(folder, "xquad", settings) as run:
        for start in range(0, len(pairs), _PAIRS_A_SHARD):
            source.shards.append(name := f"answers-{start:03}")
            if not run.has(name):
                tasks = [
                    Task(
                        item.question,
                        "relevant" if given == item.paragraph else "unrelated",
                        [given],
                        *ask(model, item.question, [given]),
                        _ANSWER_TOKENS,
                    )
                    for pair in pairs[start : start + _PAIRS_A_SHARD]
                    for item, given in pair
                ]
                write_shard(run, name, list(filter(None, answer_tasks(model, tasks, layers))))
        answered = read_replies(run, source)
    items = {item.question: item for pair in pairs for item, _ in pair}
    columns = [layers.index(layer) for layer in monitor._probe.layers]
    return [
        (items[reply.group], (reply, replace(found, states=found.states[:, columns].float())))
        for reply, found in answered
        if fold(reply.text).strip()
    ]


def figure(
    metric: Callable[[Floats, Flags], float], scores: Floats, labels: Flags, groups: Sequence[str]
) -> str:
    low, high = interval(metric, scores, labels, groups)
    return f"{metric.__name__} {metric(scores, labels):.3f} ({low:.3f}-{high:.3f})"


def load(model: str, probe: str | None) -> Monitor:
    quieten()
    return Monitor.load(model, probe=probe, verifier="none", dtype="float32")


@app.command()
def xquad(
    folder: Path,
    model: str = defaults.MODEL,
    probe: str | None = None,
    test: bool = True,
    questions: int = 300,
) -> None:
    """Answers with the right paragraph against answers with an unrelated one."""
    monitor = load(model, probe)
    found = xquad_answers(monitor, folder, test, questions)
    relevant = np.array([reply.style == "relevant" for _, (reply, _) in found])
    titles = [item.title for item, _ in found]
    print(f"{relevant.sum()} with the right paragraph, {(~relevant).sum()} with an unrelated one")
    for method in METHODS:
        scores = np.array([grounding(monitor, answered, method) for _, answered in found])
        shares = (f"{(scores[side] > 0.5).mean():.0%}" for side in (relevant, ~relevant))
        print(method, figure(auroc, scores, relevant, titles), "; over 0.5:", *shares)


@app.command()
def evidence(
    folder: Path,
    model: str = defaults.MODEL,
    probe: str | None = None,
    test: bool = True,
    questions: int = 300,
) -> None:
    """For answers that hold the gold one: is the first evidence the sentence that it is from?"""
    monitor = load(model, probe)
    loaded, hits, costs, seconds = monitor._model, defaultdict(list), [], np.zeros(2)
    read: list[int] = []
    loaded.module.get_input_embeddings().register_forward_hook(
        lambda _, i, __: read.append(i[0].numel())
    )
    for item, answered in xquad_answers(monitor, folder, test, questions):
        reply, readings = answered
        if reply.style != "relevant" or fold(item.answer) not in fold(reply.text):
            continue
        conversation = converse(request_text(loaded, item.question), item.paragraph)
        pair = loaded.tokenizer.encode_prompt(conversation).ids, readings.tokens
        answer, start = scored(monitor, answered, "head"), perf_counter()
        read.clear()
        found = with_evidence(loaded, conversation, answer).sentences[0].evidence
        costs.append(sum(read) / sum(map(len, pair)))
        if len(costs) % 10 == 0:  # time a plain pass beside every tenth
            middle = perf_counter()
            list(replay(loaded, [pair], []))
            seconds += middle - start, perf_counter() - middle
        spans = {"evidence": [(span.start, span.end) for span in found or ()]}
        spans["word overlap"] = [most_alike(item.paragraph, reply.text)]
        for name, ranked in spans.items():
            hit = any(a < item.start + len(item.answer) and item.start < b for a, b in ranked[:1])
            hits[name].append((hit, item.title))
        hits["no evidence"].append((not found, item.title))
    for name, rows in hits.items():
        result = share(rows)
        assert result
        low, high = result["interval"]
        print(f"{name}: {result['share']:.1%} ({low:.1%}-{high:.1%}) of {len(rows)}")
    print(f"passes, by tokens read: mean {np.mean(costs):.1f}, most {max(costs):.1f}")
    print(f"passes, by time: {seconds[0] / seconds[1]:.1f}")


def most_alike(paragraph: str, text: str) -> tuple[int, int]:
    words = set(fold(text).split())
    return max(
        sentence_spans(paragraph),
        key=lambda s: len(words & set(fold(paragraph[slice(*s)]).split())),
    )


@app.command()
def conflicts(traces: list[str], model: str = defaults.MODEL, probe: str | None = None) -> None:
    """The head beside the tracing detector, on relations and subjects that neither trained on."""
    monitor = load(model, probe)
    usable = {
        r.fact.id: (r, r.trace) for r in load_traces(traces, print) if r.trace and r.trace.defined
    }
    seen = {
        row["sub_label"]
        for r in pararel.FIT_RELATIONS
        for row in pararel.rows("subjects_objects", r)
    }
    training = [pair for pair in usable.values() if pair[0].fact.relation in pararel.FIT_RELATIONS]
    held = [
        (result, trace)
        for result, trace in usable.values()
        if result.fact.relation in pararel.BENCH_RELATIONS and result.fact.subject not in seen
    ]
    examples = Examples(
        table([trace for _, trace in training], FEATURE_SETS["effects"]),
        np.array([result.outcome is TraceOutcome.UNGROUNDED for result, _ in training]),
        np.array([result.fact.relation for result, _ in training]),
    )
    booster = train(examples, GRIDS["quick"], 0)[0]
    scores = {
        "tracing detector": 1
        - booster.inplace_predict(table([t for _, t in held], FEATURE_SETS["effects"]))
    }
    answered = list(read_objects(monitor, [result for result, _ in held]))
    scores |= {m: np.array([grounding(monitor, each, m) for each in answered]) for m in METHODS}

    grounded = np.array([result.outcome is TraceOutcome.GROUNDED for result, _ in held])
    both = np.array([result.fact.writer == "built-in both" for result, _ in held])
    subjects = np.array([result.fact.subject for result, _ in held])
    print(f"the detector trained on {len(training)} traces")
    for name, rows in ("one object", ~both), ("both objects", both):
        print(f"{name}: {grounded[rows].sum()} grounded, {(~grounded[rows]).sum()} ungrounded")
        for method, each in scores.items():
            arguments = each[rows], grounded[rows], subjects[rows].tolist()
            print(
                f"  {method}:",
                *(figure(m, *arguments) for m in (macro_f1, balanced_accuracy, auroc)),
            )


def read_objects(monitor: Monitor, results: Sequence[Traced]) -> Iterable[Answered]:
    """The traced prompt, followed by the object that the model began."""
    model, tokenizer = monitor._model, monitor._model.tokenizer
    for result in results:
        fact, passage = result.fact, result.fact.passage or ""
        names = (fact.false_object, *fact.true_objects)
        name = next(n for n in names if tokenizer.decode([tokenizer.first_token(n)]) == result.note)
        prompt = fill(NEXT_TOKEN, {"passage": passage, "query": fact.query})
        ids, pieces = tokenizer.encode_answer(f" {name}")
        ((_, readings),) = replay(model, [(tokenizer.encode(prompt), ids)], monitor._probe.layers)
        (without,) = surprisals(model, [(tokenizer.encode(fact.query), ids)])
        yield TaskReply(fact.relation, "", [passage], prompt, pieces, without.tolist()), readings


if __name__ == "__main__":
    app()
