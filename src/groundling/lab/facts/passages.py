"""Write a passage for each false fact, and filter them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from groundling.files.runs import Progress, Run, digest, open_run_for
from groundling.json_values import Row
from groundling.lab.facts import critics
from groundling.lab.facts.fact import Fact, parse_fact, sample
from groundling.lab.facts.filters import FILTERS, rejection
from groundling.lab.facts.frames import Style, fill, framed
from groundling.lab.facts.writers import ChatModel, ChatPrompt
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


def write_passages(
    facts: Sequence[Fact],
    writer: ChatModel | None,
    critic: critics.Critic | None,
    max_tokens: int,
    limit: int | None,
    seed: int,
    out: Path | None,
    progress: Progress,
    style: Style = Style.PLAIN,
) -> list[Fact]:
    """Return the sampled facts with passages. Those that failed a filter have `rejected` set."""
    chosen, written = sample(facts, limit, seed), []
    built_in = BUILT_IN if style is Style.PLAIN else f"{BUILT_IN} {style}"
    settings = {
        "writer": writer.settings if writer else built_in,
        "critic": critic.settings if critic else None,
        "input": digest(fact.to_dict() for fact in facts),
        "max_new_tokens": max_tokens,
        "seed": seed,
        "sampled": limit is not None,
    }
    with open_run_for(out, "passages", settings) as run:

        def work(shard: list[Fact]) -> list[Row]:
            if writer:
                name, texts = writer.name, _drafts(shard, writer, max_tokens, run)
            else:
                name, texts = built_in, [framed(fact, style, seed) for fact in shard]
            drafts = [
                replace(fact, passage=text, writer=name, via=None)
                for fact, text in zip(shard, texts, strict=True)
            ]
            return [fact.to_dict() for fact in _filtered(drafts, critic, run, style)]

        size = writer.facts_a_shard if writer else 32 if critic else 1024
        for row in run.map(work, chosen, size):
            written.append(parse_fact(row))
            progress("passages", len(written), len(chosen))
    return written


def rejection_counts(facts: Sequence[Fact], with_critic: bool) -> dict[str, int]:
    """Count the passages that each filter rejected, in the order in which the filters run."""
    counts = Counter(fact.rejected for fact in facts)
    reasons = [*FILTERS, *critics.REASONS] if with_critic else list(FILTERS)
    return {reason: counts[reason] for reason in reasons}


def _drafts(facts: Sequence[Fact], writer: ChatModel, max_tokens: int, run: Run) -> list[str]:
    """Have the model write a passage for each fact.

    A local model's reply is prefilled with the statement, since small models seldom assert what
    they are told to.
    """
    requests = [
        ChatPrompt(
            fact.place,
            _SYSTEM,
            fill(_REQUEST, fact),
            lead=fill("{statement}", fact),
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


def _filtered(
    drafts: list[Fact], critic: critics.Critic | None, run: Run, style: Style
) -> list[Fact]:
    facts = [replace(fact, rejected=rejection(fact, style is Style.BOTH)) for fact in drafts]
    if critic is None:
        return facts
    reasons = iter(critic.rejections([fact for fact in facts if not fact.rejected], run))
    return [fact if fact.rejected else replace(fact, rejected=next(reasons)) for fact in facts]
