"""Build false facts, and passages that assert them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

from rich.console import Console

from groundling import defaults
from groundling.errors import InputError
from groundling.files.outputs import files_behind, require_json_lines, require_writable
from groundling.json_values import Row
from groundling.lab.arguments import (
    File,
    Loader,
    Model,
    path_of,
    remote_model,
    require_choice,
    require_counts,
)
from groundling.lab.facts import critics, fact
from groundling.lab.facts.fact import Fact, parse_fact, rejects_beside, sample, save_facts
from groundling.lab.facts.frames import Style
from groundling.lab.facts.multihop import build_multihop
from groundling.lab.facts.passages import rejection_counts, write_passages
from groundling.lab.facts.relations import pararel_relations, read_relations
from groundling.lab.facts.writers import ChatModel
from groundling.lab.results import Problems, Report, logger
from groundling.views.progress import progress_display

PICKS, STYLES = ("least-likely", "most-likely", "random"), tuple(style.value for style in Style)


@dataclass(frozen=True, repr=False)
class FactSet(Report):
    """A set of facts. Its summary counts those that remained after each step."""

    facts: list[Fact]
    rejected: list[Fact] = field(default_factory=list)  # passages that failed a filter

    def __iter__(self) -> Iterator[Fact]:
        return iter(self.facts)

    def __len__(self) -> int:
        return len(self.facts)


# A file or a published set's name; or facts, or rows with a file's columns.
Facts: TypeAlias = File | FactSet | Sequence[Fact | Mapping[str, Any]]


def load_facts(facts: Facts) -> FactSet:
    """Load facts from a file, from rows, or from a published set.

    The sets are fakepedia-base and fakepedia-multihop, each also with the suffix -subset.
    """
    found = read_facts(facts, problems := Problems())
    return FactSet({"facts": len(found)}, problems, _print_counts, found)


def counterfactuals(
    file: File | None = None,
    *,
    model: Model = defaults.MODEL,
    out: File | None = None,
    count: int = 4,
    pick: str = PICKS[0],
    keep_unknown: bool = False,
    limit: int | None = None,
    seed: int = 0,
    device: str = "auto",
    dtype: str = "auto",
) -> FactSet:
    """Pair the facts that a model knows with false objects. Without `file`, use ParaRel's."""
    require_json_lines(out := path_of(out), file := path_of(file), *files_behind(model))
    require_choice("pick", pick, PICKS)
    require_counts(count=count, limit=limit)
    problems = Problems()
    relations = read_relations(file, problems) if file else pararel_relations()
    from groundling.lab.facts.counterfactuals import Choice, build_counterfactuals

    local = Loader(model, device, dtype).resuming(out).local()
    choice = Choice(count, pick, keep_unknown, seed)
    # That a relation of ParaRel's is too small isn't the user's fault.
    short = problems if file else partial(logger.info, "%s")
    with progress_display() as progress:
        facts, counts = build_counterfactuals(local, relations, choice, limit, out, progress, short)
    if out:
        save_facts(facts, out)
    return FactSet(counts, problems, _print_counts, facts)


def passages(
    facts: Facts,
    *,
    model: "Model | None" = None,
    out: File | None = None,
    style: str = Style.PLAIN,
    critic: str | None = None,
    base_url: str | None = None,
    critic_url: str | None = None,
    concurrency: int = defaults.CONCURRENCY,
    max_new_tokens: int = defaults.PASSAGE_TOKENS,
    limit: int | None = None,
    seed: int = 0,
    device: str = "auto",
    dtype: str = "auto",
) -> FactSet:
    """Write a passage that asserts each false fact, and filter the passages.

    Without a model, they are built from templates.
    """
    require_json_lines(out := path_of(out), file_of(facts), *files_behind(model, critic))
    require_writable(out and rejects_beside(out), file_of(facts))
    require_choice("style", style, STYLES)
    require_counts(limit=limit, concurrency=concurrency, max_new_tokens=max_new_tokens)
    if style != Style.PLAIN and (model or base_url):
        raise InputError("--style chooses among the built-in frames. Leave out --model.")
    given = read_facts(facts, problems := Problems())
    writer: ChatModel | None = None
    if base_url:
        writer = remote_model(model, base_url, concurrency)
    elif model:
        writer = Loader(model, device, dtype).resuming(out).local()
    judge = None
    if critic_url:
        judge = critics.llm_critic(remote_model(critic, critic_url, concurrency))
    elif critic:
        judge = critics.local_critic(critic, device, dtype)
    with progress_display() as progress:
        written = write_passages(
            given, writer, judge, max_new_tokens, limit, seed, out, progress, Style(style)
        )
    kept, rejected = ([f for f in written if bool(f.rejected) is side] for side in (False, True))
    if out:
        save_facts(rejected, rejects_beside(out))
        save_facts(kept, out)
    counts = {"written": len(written), **rejection_counts(written, bool(judge)), "kept": len(kept)}
    return FactSet(counts, problems, partial(_print_counts, of=len(written)), kept, rejected)


def multihop(
    passages: Facts,
    *,
    facts: Facts | None = None,
    out: File | None = None,
    count: int = 1,
    limit: int | None = None,
    seed: int = 0,
) -> FactSet:
    """Build two-hop facts, each from another subject's passage and a linking sentence."""
    require_json_lines(out := path_of(out), file_of(passages), file_of(facts))
    require_counts(count=count, limit=limit)
    sources = read_facts(passages, problems := Problems(), with_passages=True)
    partners = sources if facts is None else read_facts(facts, problems)
    linked, counts = build_multihop(sample(sources, limit, seed), partners, count, seed)
    if not linked:
        problems(
            "No passage could be linked. That takes a `link` template, and another subject with "
            "the same relation and false object: give more of them with --facts."
        )
    elif out:
        save_facts(linked, out)
    return FactSet(counts, problems, _print_counts, linked)


def file_of(facts: object) -> Path | None:
    return Path(facts) if isinstance(facts, str | Path) else None


def read_facts(facts: Facts, problems: Problems, *, with_passages: bool = False) -> list[Fact]:
    if isinstance(facts, str | Path):
        return fact.load_facts(facts, problems, with_passages=with_passages)
    found = []
    for number, each in enumerate(facts, 1):
        try:
            if not isinstance(each, Fact | Mapping):
                raise InputError("It is neither a Fact nor a dictionary.")
            parsed = each if isinstance(each, Fact) else parse_fact(each)
            if with_passages and not parsed.passage:
                raise InputError("It has no `passage`. Write some with `lab.passages`.")
        except InputError as error:
            raise InputError(f"Fact {number}: {error}") from None
        found.append(replace(parsed, place=parsed.place or f"fact {number}"))
    if not found:
        raise InputError("There are no facts.")
    return found


def _print_counts(console: Console, counts: Row, of: int | None = None) -> None:
    width = max(map(len, counts))
    for name, count in counts.items():
        console.out(f"{name:{width}} {count:7}" + (f" {count / of:7.1%}" if of else ""))
