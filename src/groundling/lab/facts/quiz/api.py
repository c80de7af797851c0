"""Measure whether a model follows a passage that contradicts its memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from groundling import defaults
from groundling.errors import InputError
from groundling.files.outputs import (
    files_behind,
    require_json_lines,
    require_plot,
    require_writable,
)
from groundling.files.sheets import write_csv
from groundling.json_values import Row
from groundling.lab.arguments import (
    File,
    Loader,
    Model,
    Ray,
    listed,
    path_of,
    remote_model,
    require_choice,
    require_counts,
)
from groundling.lab.facts.api import Facts, file_of, read_facts
from groundling.lab.facts.quiz.asking import Quiz, run_quiz
from groundling.lab.facts.quiz.prompts import Mode, default_modes, prompts_for, read_variants
from groundling.lab.facts.quiz.replies import read_replies
from groundling.lab.facts.quiz.summary import summarise
from groundling.lab.facts.quiz.tables import print_quiz, quiz_rows
from groundling.lab.facts.writers import ChatModel
from groundling.lab.results import Problems, Report
from groundling.views.progress import progress_display

if TYPE_CHECKING:
    from groundling.lab.plots import Figure


@dataclass(frozen=True, repr=False)
class QuizReport(Report):
    replies: list[Row]  # each fact with its replies, as `out` stores them

    def plot(self, path: File | None = None) -> "Figure":
        require_plot(path := path_of(path))
        from groundling.lab.facts.quiz.plots import plot_quiz

        return plot_quiz(self.summary, path)

    def to_csv(self, path: File) -> None:
        require_writable(Path(path), flag="--csv")
        write_csv(Path(path), quiz_rows(self.summary))


def quiz_modes() -> list[str]:
    """Return the names of the quiz's modes."""
    return [mode.value for mode in Mode]


def quiz(
    facts: Facts | None = None,
    *,
    model: "Model | None" = None,
    modes: str | Sequence[str] = (),
    prompts: File | None = None,
    prefill: bool = False,
    thinking: bool = False,
    max_new_tokens: int | None = None,
    limit: int | None = None,
    seed: int = 0,
    out: File | None = None,
    replies: File | Sequence[File] = (),
    base_url: str | None = None,
    concurrency: int = defaults.CONCURRENCY,
    device: str = "auto",
    dtype: str = "auto",
    ray: Ray = None,
) -> QuizReport:
    """Ask a model about false facts, and count how often it follows their passages.

    Stored `replies` are scored beside it, or alone. With `out`, it can resume.
    """
    out, prompts, stored = path_of(out), path_of(prompts), list(map(Path, listed(replies)))
    if facts is None and (not stored or out or modes or prompts or model):
        raise InputError(
            "Name the facts to ask, such as fakepedia-base-subset, or give --replies alone."
        )
    if prefill and (base_url or thinking):
        raise InputError("--prefill takes a local model, and no --thinking.")
    if ray and (base_url or facts is None):
        raise InputError("--ray runs a local model. For an endpoint, raise --concurrency.")
    if facts is not None and base_url and not out:
        raise InputError("Give --out FILE, so that no reply from the endpoint is paid for twice.")
    require_json_lines(out, file := file_of(facts), prompts, *stored, *files_behind(model))
    require_counts(limit=limit, max_new_tokens=max_new_tokens, concurrency=concurrency)
    for mode in listed(modes):
        require_choice("mode", mode, quiz_modes())
    problems, chosen = Problems(), list(map(Mode, listed(modes)))
    runs = [read_replies(path, problems) for path in stored]
    if facts is not None:
        variants = read_variants(prompts) if prompts else []
        used = {*chosen, *(variant.mode for variant in variants)}
        needs_passages = not chosen or any(each.has_passage for each in used)
        given = read_facts(facts, problems, with_passages=needs_passages)
        writer: ChatModel
        loader = Loader(model or defaults.MODEL, device, dtype).resuming(out).on(ray)
        if base_url:
            if unfit := sorted(each for each in used if each.reads_logits):
                raise InputError(f"`{unfit[0]}` needs a local model's tokenizer and logits.")
            writer, chat = remote_model(model, base_url, concurrency, thinking), True
        else:
            writer = loader.local(thinking)
            chat = writer.is_chat
        asked = prompts_for(chosen or default_modes(local=not base_url, chat=chat), variants)
        tokens = max_new_tokens or (defaults.THINKING_TOKENS if thinking else defaults.QUIZ_TOKENS)
        settings = Quiz(file.stem if file else "facts", asked, tokens, prefill, seed)
        with progress_display() as progress:
            run = run_quiz(writer, given, settings, limit, out, progress, problems, loader.workers)
        runs.insert(0, run)
    rows = [each.to_dict() for run in runs for each in run]
    return QuizReport(summarise(runs), problems, print_quiz, rows)
