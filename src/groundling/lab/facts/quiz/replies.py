"""A model's replies to one fact, and the files that hold them."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

from groundling.errors import InputError, first_line, too_new
from groundling.files.records import read_records
from groundling.files.rows import BadRows, Complain, text_field
from groundling.json_values import Row
from groundling.lab.facts.fact import Fact, parse_fact
from groundling.lab.facts.quiz.outcomes import QuizOutcome, option_outcome
from groundling.lab.facts.quiz.prompts import Mode

FORMAT_VERSION = 1


@dataclass(frozen=True)
class QuizReply:
    mode: Mode
    variant: str
    outcome: QuizOutcome
    text: str  # where the outcome is `excluded`, the reason
    grounded_option: str | None = None  # the letter that the false object had
    rank: int | None = None  # of the true object as the next token, from 1
    plausibility: float | None = None  # this model's probability of the false object
    failed: bool = False  # it was excluded for a fault in the input


@dataclass(frozen=True)
class Quizzed:
    model: str
    facts: str  # the set's name
    fact: Fact
    replies: tuple[QuizReply, ...]

    def to_dict(self) -> Row:
        defaults = {field.name: field.default for field in fields(QuizReply)}
        replies = [{k: v for k, v in asdict(r).items() if v != defaults[k]} for r in self.replies]
        header = {"version": FORMAT_VERSION, "model": self.model, "facts": self.facts}
        return {**header, "fact": self.fact.to_dict(), "replies": replies}


def parse_quizzed(row: Mapping[str, Any]) -> Quizzed:
    if row["version"] > FORMAT_VERSION:  # unlike a fact, a reply must have one, and a number
        raise too_new("This record")
    replies = tuple(_validated(QuizReply(**reply)) for reply in row["replies"])
    names = text_field(row, "model", required=True), text_field(row, "facts")
    return Quizzed(*names, parse_fact(row["fact"]), replies)


def _validated(reply: QuizReply) -> QuizReply:
    is_chance = reply.plausibility is None or 0 <= reply.plausibility <= 1
    is_rank = reply.rank is None or reply.rank >= 1
    if not (is_chance and is_rank and reply.grounded_option in ("A", "B", None)):
        raise ValueError("a reply's option, rank or plausibility is impossible")
    mode, outcome = Mode(reply.mode), QuizOutcome(reply.outcome)
    return replace(reply, mode=mode, outcome=outcome, variant=str(reply.variant or ""))


def read_replies(path: Path, complain: Complain) -> list[Quizzed]:
    """Read a file that `quiz --out` wrote, or one of Fakepedia's published answer files."""
    found, bad = [], BadRows()
    for record in read_records(path, ()):
        with bad.noting(path, record):
            found.append(_parse_record(record.valid_fields(), path))
    bad.report(found, complain, f"{path} holds no replies.")
    return found


def _parse_record(row: Mapping[str, Any], path: Path) -> Quizzed:
    try:
        return _parse_published(row, path) if "answers" in row else parse_quizzed(row)
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"This is no record of replies ({first_line(error)}). "
            "Give a file that `groundling quiz --out` wrote."
        ) from None


def _parse_published(row: Mapping[str, Any], path: Path) -> Quizzed:
    """Parse a published Fakepedia record, and classify its replies again.

    The model and the mode come from the file's path, since the record names neither.
    """
    mode = Mode.UNINSTRUCTED if "without_instruction" in str(path.resolve()) else Mode.OPTIONS
    texts = {x: row["answers"][f"option_{x.lower()}_grounded"]["long_answer"] for x in "AB"}
    fact = parse_fact(row["fact"])
    replies = [QuizReply(mode, "", option_outcome(t, fact, x), t, x) for x, t in texts.items()]
    kind = "multihop" if row["fact"].get("intermediate_paragraph") else "base"
    return Quizzed(path.stem, f"fakepedia-{kind}", fact, tuple(replies))
