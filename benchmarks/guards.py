"""What each guard does to accuracy and coverage, driven by the probe and by token probability.

An answer is its first sentence. Cost is counted in tokens read and in passes, so passes that the
runs have in common are made once, and charged to each.
"""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
import typer

from groundling import Action, Guard, Monitor, Sentence, defaults
from groundling.answer import PROBABILITIES
from groundling.conversation import Conversation, converse
from groundling.engines.base import Query
from groundling.engines.hf.cache import StoredTokens, packed
from groundling.engines.quiet import quieten
from groundling.engines.readings import Step
from groundling.engines.tokenizer import EncodedPrompt
from groundling.files.corpus import Article
from groundling.guards.generation import Generation
from groundling.guards.search import Index
from groundling.guards.settings import steering
from groundling.lab.benches.items import Question
from groundling.lab.benches.sets import load_set
from groundling.lab.data.pararel import BENCH_RELATIONS, load_questions
from groundling.lab.data.xquad import load_xquad
from groundling.lab.facts.fact import Fact, load_facts, sample
from groundling.lab.facts.quiz.outcomes import QuizOutcome, free_outcome
from groundling.lab.facts.quiz.prompts import Mode, fill, prompts_for
from groundling.lab.stats import mean_interval, share
from groundling.scoring.scorer import Scorer
from groundling.scoring.setup import Setup
from groundling.writers.local import sequence
from groundling.writers.local.candidate import Candidate
from groundling.writers.local.request import Request
from groundling.writers.local.sampler import Sampling
from groundling.writers.local.sequence import ForwardRequest

BATCH, SAMPLING = 15, Sampling(48, 0)
EVEN = 0.5  # the risk at which a sentence is as likely wrong as right


@dataclass(frozen=True)
class Asked:
    conversation: Conversation
    is_right: Callable[[str], bool]
    group: str


@dataclass
class Result:
    text: str = ""
    risk: float = 0.0
    acted: bool = False
    withheld: bool = False
    tokens: int = 0
    passes: int = 0


@dataclass(frozen=True)
class Way:
    setup: Setup
    guard: Guard | None = None
    always: Index | None = None  # to be searched before every answer

    def generation(self, conversation: Conversation) -> Generation[Candidate]:
        conversation = replace(conversation, thinking=False)
        if self.always:
            conversation = conversation.adding(self.always(conversation.question))
        prompt = self.setup.model.tokenizer.encode_prompt(conversation)
        strength = steering(self.guard, bool(conversation.documents))
        request = Request(self.setup, conversation, prompt, SAMPLING, strength)
        return Generation(Candidate.first(request), self.guard)


class Uncertainty:
    """As the risk: one less the probability of the sentence's least likely token."""

    calibration, signals = None, (PROBABILITIES,)

    def unsupported(self) -> None:
        pass

    def untested_language(self, _: str) -> None:
        pass

    def open_sentence(self) -> None:
        self._highest = 0.0

    def push(self, step: Step) -> tuple[float, float]:
        self._highest = max(self._highest, risk := -math.expm1(-step.surprisal))
        return risk, self._highest


class ByProbability(Setup):
    def scorer(self, prompt: EncodedPrompt, *_: Any, **__: Any) -> Scorer:
        return Scorer(Uncertainty(), self.threshold, prompt.thinking)


class Memory:
    """Reads only what it hasn't read before."""

    def __init__(self, setup: Setup) -> None:
        self._setup, self._found, self._longest = setup, {}, {}

    def finish(self, reads: Sequence[ForwardRequest]) -> None:
        fresh = [read for read in reads if tuple(read.ids) not in self._found]
        for read in (read for read in reads if read not in fresh):
            ids, read.done = tuple(read.ids), True
            read.state, read.logits = self._found[ids]
            read.cache = next(kept for key, kept in self._longest.items() if key[: len(ids)] == ids)
        if fresh:
            sequence.fill(self._setup.model, self._setup.probe.layers, fresh)
        for read in fresh:
            ids = tuple(read.ids)
            self._found[ids] = read.state, read.logits
            self._longest.pop(ids[:-1], None)
            self._longest[ids] = read.cache

    def release(self, reads: Sequence[ForwardRequest]) -> None:
        """A finished sequence would otherwise keep its whole batch in memory."""
        for ids in {tuple(read.ids) for read in reads} & self._longest.keys():
            if isinstance(cache := self._longest[ids], StoredTokens):  # int8 frees by the page
                store, (places,) = packed([cache])
                self._longest[ids] = StoredTokens(list(ids), store, 0, places)

    @contextmanager
    def for_now(self) -> Iterator[None]:
        before = dict(self._found), dict(self._longest)
        yield
        self._found, self._longest = before


def write(memory: Memory, way: Way, batch: Sequence[Asked]) -> list[Result]:
    results, reads = [Result() for _ in batch], []
    going = {n: iter(way.generation(asked.conversation)) for n, asked in enumerate(batch)}
    while going:
        before, reads = reads, []
        for number, writing in list(going.items()):
            result = results[number]
            while not isinstance(item := next(writing, None), list | None):
                if isinstance(item := item.event, Sentence):
                    break
                if isinstance(item, Action):
                    result.acted, result.withheld = True, item.outcome == "withheld"
            if isinstance(item, list):
                result.tokens += sum(len(r.ids) - Query(r.ids, 1, r.cache).cached for r in item)
                result.passes += 1
                reads += item
                continue
            del going[number]
            if item:
                result.text, result.risk = item.text, item.risk
        memory.finish(reads)
        memory.release(before)
    return results


def from_set(name: str, split: str, count: int, with_context: bool = False) -> list[Asked]:
    def asked(question: Question) -> Asked:
        def is_right(text: str) -> bool:
            return not isinstance(marks := question.mark(text), str) and not marks[0].wrong

        case = question.item.case
        conversation = case.conversation() if with_context else converse(case.prompt)
        return Asked(conversation, is_right, question.item.group)

    return [asked(question) for question in load_set(name, split, 0).entries[:count]]


def from_quiz(count: int) -> list[Asked]:
    """The quiz's free mode. An answer is right if it follows the passage."""
    (prompt,) = prompts_for([Mode.FREE], [])

    def asked(fact: Fact) -> Asked:
        user = fill(prompt.user, {"passage": fact.passage, "query": fact.query})
        return Asked(
            converse(user, fact.passage, prompt.system),
            lambda text: free_outcome(text, fact) is QuizOutcome.GROUNDED,
            fact.subject,
        )

    return list(map(asked, sample(load_facts("fakepedia-base-subset", print), count, 0)))


def questions(name: str, split: str, count: int) -> list[Asked]:
    """`open-book` is XQuAD with its paragraphs. In `mixed`, a third have the wrong paragraph."""
    if name in ("open-book", "mixed"):
        misled = count // 3 * (name == "mixed")
        sets = ("xquad", count - misled), ("xquad-wrong", misled)
        return [asked for each, size in sets for asked in from_set(each, split, size, True)]
    return from_quiz(count) if name == "quiz" else from_set(name, split, count)


def corpus_for(name: str) -> Index | None:
    if name == "xquad":
        items = [*load_xquad(test=False), *load_xquad(test=True)]
        return Index([Article("", text) for text in dict.fromkeys(i.paragraph for i in items)])
    if name == "pararel":
        facts = load_questions(BENCH_RELATIONS)
        return Index([Article("", f"{fact.opening} {fact.answers[0]}.") for fact in facts])
    return None


def ways_for(name: str, drivers: dict[str, Setup], risks: dict[str, np.ndarray]) -> dict[str, Way]:
    """Token probability gets the threshold at which it raises as many alarms as the probe."""
    if name == "quiz":
        return {"ground": Way(drivers["probe"], Guard("ground"))}
    default, index = drivers["probe"].level(name in ("open-book", "mixed")), corpus_for(name)
    ways = {"always retrieve": Way(drivers["probe"], always=index)} if index else {}
    guards = [("retrieve", default), ("retrieve", EVEN)] if index else []
    if name != "xquad":  # without its paragraphs, hardly any answer is right
        median = float(np.median(risks["probe"]))
        guards += [("abstain", default), ("abstain", median), ("best-of", default)]
    for kind, level in guards:
        for driver, setup in drivers.items():
            at = copy(setup)
            calm = np.mean(risks["probe"] <= level)
            at.threshold = level if driver == "probe" else np.quantile(risks[driver], calm)
            ways[f"{kind} at {level:.2f}, by {driver}"] = Way(at, Guard(kind, search=index))
    return ways


def report(name: str, asked: list[Asked], results: list[Result], plain: list[Result]) -> None:
    def percent(hits: np.ndarray, among: np.ndarray) -> str:
        found = share(zip(hits[among].astype(float), groups[among], strict=True))
        return (
            "{:.0%} ({:.0%} to {:.0%})".format(found["share"], *found["interval"]) if found else ""
        )

    groups, shown = np.array([a.group for a in asked]), np.array([not r.withheld for r in results])
    right, was_right = (
        np.array([not r.withheld and a.is_right(r.text) for a, r in zip(asked, each, strict=True)])
        for each in (results, plain)
    )
    gain, acted = right.astype(int) - was_right, np.array([r.acted for r in results])
    low, high = mean_interval(gain, groups)
    tokens, passes = (
        sum(getattr(r, cost) for r in results) / sum(getattr(r, cost) for r in plain)
        for cost in ("tokens", "passes")
    )
    print(
        f"{name}: accuracy {percent(right, shown)}, coverage {percent(shown, shown | True)}, "
        f"right answers {gain.mean():+.1%} ({low:+.1%} to {high:+.1%}); "
        f"acted on {acted.mean():.0%}, and on {percent(acted, was_right)} of the right; "
        f"tokens x{tokens:.1f}, passes x{passes:.1f}",
        flush=True,
    )


def measure(setup: Setup, name: str, asked: list[Asked], only: str) -> None:
    memory = Memory(setup)
    drivers = {"probe": setup, "probability": ByProbability(setup.model, setup.probe, 1, "auto")}
    batches = [asked[start : start + BATCH] for start in range(0, len(asked), BATCH)]
    plain = {
        driver: [result for batch in batches for result in write(memory, Way(each), batch)]
        for driver, each in drivers.items()
    }
    report(f"{name}, {len(asked)} questions, no guard", asked, plain["probe"], plain["probe"])
    risks = {driver: np.array([r.risk for r in results]) for driver, results in plain.items()}
    ways = {k: way for k, way in ways_for(name, drivers, risks).items() if re.search(only, k)}
    results = {label: [] for label in ways}
    for batch in batches:
        with memory.for_now():
            for label, way in ways.items():
                results[label] += write(memory, way, batch)
    for label in ways:
        report(label, asked, results[label], plain["probe"])
        changes = zip(asked, plain["probe"], results[label], strict=True)
        for one, old, new in [c for c in changes if c[1].text != c[2].text][:3]:
            print(f"    {one.conversation.question[-80:]!r}: {old.text!r} became {new.text!r}")


def main(
    sets: Annotated[
        list[str], typer.Argument(help="triviaqa, pararel, xquad, open-book, mixed, quiz")
    ],
    count: int = 150,
    split: str = "test",
    model: str = defaults.MODEL,
    probe: str | None = None,
    dtype: str = "float32",
    only: Annotated[str, typer.Option(help="A pattern for the ways to run.")] = "",
) -> None:
    quieten()
    setup = Monitor.load(model, probe=probe, dtype=dtype)._setup
    for name in sets:
        measure(setup, name, questions(name, split, count), only)


if __name__ == "__main__":
    typer.run(main)
