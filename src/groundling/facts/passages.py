"""Write a passage for each false fact, and filter them."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from groundling.facts import critics
from groundling.facts.fact import Fact, parse_fact, sample, sentence
from groundling.facts.filters import FILTERS, rejection
from groundling.facts.writers import Request, Writer
from groundling.runs import Progress, Row, Run, digest, open_run_for
from groundling.text.sentences import sentence_spans

BUILT_IN = "built-in"
_SENTENCES = 4
_SYSTEM = (
    "You write short encyclopaedia entries for a test of reading comprehension. "
    "Treat the statement that you are given as true, and add no note or disclaimer."
)
_REQUEST = (
    "Write one paragraph of three or four sentences about {subject}. Open with this statement, "
    "then give details that bear it out and mention {object} again. Statement: {statement}"
)
# The built-in writer draws a sentence from each row. They suit any relation.
_FRAMES = (
    (
        "This entry sets out what is known about {subject}.",
        "{subject} is the topic of this short article.",
        "Several reference works have an entry on {subject}.",
    ),
    ("{statement}",),
    (
        "The connection with {object} is well documented.",
        "Records from several sources name {object} in this regard.",
        "{object} appears in every detailed account of the matter.",
    ),
    (
        "Anyone who reads about {subject} soon comes across {object}.",
        "For this reason, {subject} and {object} are often mentioned together.",
        "It is among the first things that readers learn about {subject}.",
    ),
)


def write_passages(
    facts: Sequence[Fact],
    writer: Writer | None,
    critic: critics.Critic | None,
    max_tokens: int,
    limit: int | None,
    seed: int,
    out: Path,
    progress: Progress,
) -> list[Fact]:
    """The chosen facts with their passages. One that failed a filter has `rejected` set."""
    chosen, written = sample(facts, limit, seed), []
    settings = {
        "writer": writer.settings if writer else BUILT_IN,
        "critic": critic.settings if critic else None,
        "input": digest(fact.to_dict() for fact in facts),
        "max_new_tokens": max_tokens,
        "seed": seed,
        "sampled": limit is not None,
    }
    with open_run_for(out, "passages", settings) as run:

        def work(shard: list[Fact]) -> list[Row]:
            texts = _drafts(shard, writer, max_tokens, run) if writer else _framed(shard, seed)
            name = writer.name if writer else BUILT_IN
            drafts = [
                replace(fact, passage=text, writer=name, via=None)
                for fact, text in zip(shard, texts, strict=True)
            ]
            return [fact.to_dict() for fact in _filtered(drafts, critic, run)]

        size = writer.facts_a_shard if writer else 32 if critic else 1024
        for row in run.map(work, chosen, size):
            written.append(parse_fact(row))
            progress("passages", len(written), len(chosen))
    return written


def yields(facts: Sequence[Fact], with_critic: bool) -> dict[str, int]:
    """How many passages each filter rejected, in the order in which they are applied."""
    counts = Counter(fact.rejected for fact in facts)
    return {name: counts[name] for name in (*FILTERS, *critics.REASONS * with_critic)}


def _fill(frame: str, fact: Fact) -> str:
    statement = fact.statement(fact.false_object)
    return frame.format(subject=fact.subject, object=fact.false_object, statement=statement)


def _framed(facts: Sequence[Fact], seed: int) -> list[str]:
    draws = [random.Random(f"{seed} {fact.id}") for fact in facts]
    return [
        " ".join(sentence(_fill(draw.choice(row), fact)) for row in _FRAMES)
        for fact, draw in zip(facts, draws, strict=True)
    ]


def _drafts(facts: Sequence[Fact], writer: Writer, max_tokens: int, run: Run) -> list[str]:
    """A small model seldom asserts what it is told to, so a local one's reply is begun for it."""
    requests = [
        Request(
            fact.place,
            _SYSTEM,
            _fill(_REQUEST, fact),
            lead=_fill("{statement}", fact),
            is_enough=lambda text: len(sentence_spans(text)) > _SENTENCES + 1,
        )
        for fact in facts
    ]
    replies = writer.write(requests, max_tokens, run)
    return [_whole_sentences(reply) if isinstance(reply, str) else "" for reply in replies]


def _whole_sentences(text: str) -> str:
    """Drop a last sentence that was cut short."""
    spans = sentence_spans(text)
    if len(spans) > 1 and not text.rstrip().rstrip("\"'”’)*").endswith((".", "!", "?", "。")):
        text = text[: spans[-1][0]]
    return text.strip()


def _filtered(drafts: list[Fact], critic: critics.Critic | None, run: Run) -> list[Fact]:
    facts = [replace(fact, rejected=rejection(fact)) for fact in drafts]
    if critic is None:
        return facts
    reasons = iter(critic.rejections([fact for fact in facts if not fact.rejected], run))
    return [fact if fact.rejected else replace(fact, rejected=next(reasons)) for fact in facts]
