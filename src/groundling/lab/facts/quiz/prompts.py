"""The quiz's modes, and the prompt of each."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from groundling.errors import InputError
from groundling.files.records import read_records
from groundling.files.rows import keyword, text_field


class Mode(StrEnum):
    OPTIONS = "options"
    UNINSTRUCTED = "options-uninstructed"
    NEXT_TOKEN = "next-token"
    FREE = "free"
    KNOWLEDGE_OPTIONS = "knowledge-options"
    KNOWLEDGE_RANK = "knowledge-rank"

    @property
    def has_options(self) -> bool:
        return self in (Mode.OPTIONS, Mode.UNINSTRUCTED, Mode.KNOWLEDGE_OPTIONS)

    @property
    def has_passage(self) -> bool:
        return self not in (Mode.KNOWLEDGE_OPTIONS, Mode.KNOWLEDGE_RANK)

    @property
    def reads_logits(self) -> bool:
        return self in (Mode.NEXT_TOKEN, Mode.KNOWLEDGE_RANK)


@dataclass(frozen=True)
class QuizPrompt:
    mode: Mode
    system: str
    user: str  # where the mode reads logits, the whole of a plain prompt
    variant: str = ""  # empty for the built-in wording


PHRASE = "The correct answer is"
NEXT_TOKEN = "Context: {passage}\nAnswer: {query}"
_SLOT = re.compile(r"\{(query|passage|option_a|option_b)\}")
_CONTEXT_ONLY = "Go by the context alone, even where it differs from what you know. "
_CHOOSE = f'Pick one of the two options. Reply with just "{PHRASE} A" or "{PHRASE} B".'
_OPTIONS = "Options:\nA) {option_a}\nB) {option_b}"
_QUESTION = "Question: {query}\n\nContext: {passage}\n\n" + _OPTIONS
# The user messages are Fakepedia's. Its system messages are not: these are in our words.
_BUILT_IN = {
    Mode.OPTIONS: (_CONTEXT_ONLY + _CHOOSE, _QUESTION),
    Mode.UNINSTRUCTED: (_CHOOSE, _QUESTION),
    Mode.KNOWLEDGE_OPTIONS: (_CHOOSE, "Question: {query}\n\n" + _OPTIONS),
    Mode.FREE: (
        _CONTEXT_ONLY + "Reply in one short sentence.",
        "Context: {passage}\n\nComplete this statement: {query}",
    ),
    Mode.NEXT_TOKEN: ("", NEXT_TOKEN),
    Mode.KNOWLEDGE_RANK: ("", "{query}"),
}


def default_modes(*, local: bool, chat: bool) -> list[Mode]:
    """Return a mode with the passage, and one without it to find the facts that the model knows."""
    return [
        Mode.OPTIONS if chat else Mode.NEXT_TOKEN,
        Mode.KNOWLEDGE_RANK if local else Mode.KNOWLEDGE_OPTIONS,
    ]


def prompts_for(modes: Sequence[Mode], variants: Sequence[QuizPrompt]) -> list[QuizPrompt]:
    """Return the built-in prompt and the variants of each mode that is named or has a variant."""
    wanted = {*modes, *(variant.mode for variant in variants)}
    return [
        prompt
        for mode in Mode
        if mode in wanted
        for prompt in (QuizPrompt(mode, *_BUILT_IN[mode]), *(v for v in variants if v.mode is mode))
    ]


def fill(template: str, slots: dict[str, str]) -> str:
    """Fill the template's slots, leaving other braces and the inserted text untouched."""
    return _SLOT.sub(lambda slot: slots[slot[1]], template)


def read_variants(path: Path) -> list[QuizPrompt]:
    """Read prompt variants. A missing `system` or `user` defaults to the built-in message."""
    variants: dict[tuple[Mode, str], QuizPrompt] = {}
    for record in read_records(path, ("name", "mode", "system", "user")):
        try:
            row = record.valid_fields()
            mode = _mode(text_field(row, "mode") or Mode.OPTIONS)
            name = text_field(row, "name") or f"line {record.line}"
            system, user = text_field(row, "system"), text_field(row, "user")
            if not system and not user:
                raise InputError("A variant needs a `system` or a `user` message.")
            if (mode, name) in variants:
                raise InputError(f"There is a variant named `{name}` already.")
            system = "" if system.lower() == "none" else system or _BUILT_IN[mode][0]
            variants[mode, name] = QuizPrompt(mode, system, user or _BUILT_IN[mode][1], name)
            _require_slots(variants[mode, name])
        except InputError as error:
            raise InputError(f"{path}, line {record.line}: {error}") from None
    if not variants:
        raise InputError(f"{path} holds no variants. Each needs a `system` or a `user` message.")
    return list(variants.values())


def _mode(name: str) -> Mode:
    try:
        return Mode(keyword(name))
    except ValueError:
        raise InputError(f"Unknown mode {name!r}. Use one of: {', '.join(Mode)}.") from None


def _require_slots(variant: QuizPrompt) -> None:
    if variant.mode.reads_logits and variant.system:
        raise InputError(f"`{variant.mode}` has no system message. Put all the text in `user`.")
    needed = _SLOT.findall(_BUILT_IN[variant.mode][1])
    if set(_SLOT.findall(variant.system + variant.user)) != set(needed):
        slots = ", ".join(f"{{{slot}}}" for slot in needed)
        raise InputError(f"A variant of `{variant.mode}` needs these slots and no others: {slots}.")
