"""Ask the model every prompt for each fact, in a resumable run."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, cast

from groundling.errors import InputError
from groundling.files.rows import Complain
from groundling.files.runs import Progress, Run, Workers, digest, open_run_for
from groundling.files.saving import write_lines
from groundling.json_values import Row
from groundling.lab.facts.fact import Fact, sample
from groundling.lab.facts.quiz import outcomes
from groundling.lab.facts.quiz.outcomes import QuizOutcome
from groundling.lab.facts.quiz.prompts import PHRASE, Mode, QuizPrompt, fill
from groundling.lab.facts.quiz.replies import QuizReply, Quizzed, parse_quizzed
from groundling.lab.facts.writers import ChatModel, ChatPrompt

if TYPE_CHECKING:
    from torch import Tensor

    from groundling.lab.facts.local import LocalModel


@dataclass(frozen=True)
class Quiz:
    facts: str  # the set's name
    prompts: list[QuizPrompt]
    max_tokens: int
    prefill: bool  # begin each reply for the model
    seed: int


@dataclass(frozen=True)
class _Question:
    fact: Fact
    prompt: QuizPrompt
    grounded_option: str | None

    def text(self, template: str) -> str:
        a, b = outcomes.options(self.fact, self.grounded_option or "").values()
        slots = {"query": self.fact.query, "passage": self.fact.passage or ""}
        return fill(template, {**slots, "option_a": a, "option_b": b})


def run_quiz(
    model: ChatModel,
    facts: Sequence[Fact],
    quiz: Quiz,
    limit: int | None,
    out: Path | None,
    progress: Progress,
    complain: Complain,
    workers: Workers | None = None,
) -> list[Quizzed]:
    chosen, results = sample(facts, limit, quiz.seed), []
    source = digest(fact.to_dict() for fact in facts)
    settings = {**model.settings, **asdict(quiz), "input": source, "sampled": limit is not None}
    with open_run_for(out, "quiz", settings) as run:
        job = partial(_ask, model, quiz, run), chosen, model.facts_a_shard
        if workers:
            run.map_ahead(workers, *job, progress)
        progress("facts", 0, len(chosen))
        rows = run.map(*job)
        for fact, row in zip(chosen, rows, strict=True):
            results.append(parse_quizzed(row))
            if fault := next((r.text for r in results[-1].replies if r.failed), None):
                complain(f"{fact.place}: {fault}")
            progress("facts", len(results), len(chosen))
        if out:
            write_lines(out, (result.to_dict() for result in results))
    return results


def _ask(model: ChatModel, quiz: Quiz, run: Run, facts: list[Fact]) -> list[Row]:
    # A fact's two orders stay side by side, so that a local model reads their passage once.
    questions = [
        _Question(fact, prompt, letter)
        for prompt, fact in product(quiz.prompts, facts)
        for letter in ("AB" if prompt.mode.has_options else [None])
    ]
    written = [question for question in questions if not question.prompt.mode.reads_logits]
    texts = model.write([_request(q, quiz.prefill) for q in written], quiz.max_tokens, run)
    replies = {question: _written(question, t) for question, t in zip(written, texts, strict=True)}
    if predicted := [question for question in questions if question.prompt.mode.reads_logits]:
        local = cast("LocalModel", model)
        following = local.next_tokens([q.text(q.prompt.user) for q in predicted])
        replies |= {q: _predicted(q, p, local) for q, p in zip(predicted, following, strict=True)}
    return [
        Quizzed(
            model.name, quiz.facts, fact, tuple(replies[q] for q in questions if q.fact is fact)
        ).to_dict()
        for fact in facts
    ]


def _request(question: _Question, prefill: bool) -> ChatPrompt:
    prompt, fact = question.prompt, question.fact
    system, user = question.text(prompt.system), question.text(prompt.user)
    name = f"{fact.place} ({prompt.mode})"
    if prompt.mode.has_options:
        return ChatPrompt(name, system, user, PHRASE if prefill else "", outcomes.has_chosen)
    return ChatPrompt(name, system, user, fact.query if prefill else "")


def _written(question: _Question, text: str | InputError) -> QuizReply:
    prompt, letter = question.prompt, question.grounded_option
    reply = partial(QuizReply, prompt.mode, prompt.variant, grounded_option=letter)
    if isinstance(text, InputError):
        return reply(QuizOutcome.EXCLUDED, str(text), failed=True)
    if letter:
        return reply(outcomes.option_outcome(text, question.fact, letter), text)
    return reply(outcomes.free_outcome(text, question.fact), text)


def _predicted(question: _Question, log_p: "Tensor | InputError", model: "LocalModel") -> QuizReply:
    fact, reply = question.fact, partial(QuizReply, question.prompt.mode, question.prompt.variant)
    if isinstance(log_p, InputError):
        return reply(QuizOutcome.EXCLUDED, str(log_p), failed=True)
    false, true = model.first_token(fact.false_object), [*map(model.first_token, fact.true_objects)]
    if false in true:
        return reply(QuizOutcome.EXCLUDED, "The two objects begin with the same token.")
    top = int(log_p.argmax())
    reply = partial(reply, outcomes.outcome_of(top == false, top in true), model.token_text(top))
    if question.prompt.mode is Mode.NEXT_TOKEN:
        return reply()
    rank = 1 + int((log_p > log_p[true].max()).sum())
    return reply(rank=rank, plausibility=float(f"{float(log_p[false].double().exp()):.3g}"))
