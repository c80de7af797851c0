"""Score answers that exist already, many to a pass."""

from collections.abc import Sequence
from dataclasses import dataclass

from groundling.answer import Answer
from groundling.errors import GroundlingError, InputError
from groundling.models.model import LanguageModel
from groundling.models.prompts import EncodedPrompt
from groundling.models.replay import replay
from groundling.monitor.scorer import Scorer
from groundling.probe.file import Probe
from groundling.text import reasoning
from groundling.text.conversation import Context, Prompt, converse, valid_text


@dataclass(frozen=True)
class Case:
    """An answer, and what its writer was given."""

    prompt: Prompt
    text: str
    context: Context = None
    system: str | None = None
    writer: str | None = None
    id: str | int | None = None


def check_cases(
    model: LanguageModel, probe: Probe, threshold: float | None, cases: Sequence[Case]
) -> list[Answer | GroundlingError]:
    """A result for each case, in order. One that can't be scored gets its error instead."""
    results: dict[int, Answer | GroundlingError] = {}
    encoded = []
    for index, case in enumerate(cases):
        try:
            encoded.append((index, *_encode(model, case)))
        except InputError as error:
            results[index] = error
    pairs = [(prompt.ids, ids) for _, prompt, ids, _ in encoded]
    for place, readings in replay(model, pairs, probe.features.layers):
        index, prompt, _, pieces = encoded[place]
        case, scorer = cases[index], Scorer(probe, threshold, prompt.thinking)
        try:
            for piece, reading in zip(pieces, readings, strict=True):
                scorer.push(piece, reading)
            scorer.finish()
        except GroundlingError as error:
            results[index] = error
        else:
            observer = not _same_name(case.writer, model.name)
            results[index] = scorer.answer(model.name, id=case.id, observer=observer)
    return [results[index] for index in range(len(cases))]


def _encode(model: LanguageModel, case: Case) -> tuple[EncodedPrompt, list[int], list[str]]:
    prompt = model.codec.encode_prompt(converse(case.prompt, case.context, case.system))
    if not valid_text(case.text, "The answer").strip():
        raise InputError("The answer is empty, so there is nothing to score.")
    if reasoning.CLOSE not in case.text:  # logs often keep the answer without the thinking
        prompt = model.codec.close_thinking(prompt)
    ids, pieces = model.codec.encode_answer(case.text)
    if not ids:
        raise InputError("The model's tokenizer finds no token in the answer.")
    model.require_room(len(prompt.ids), len(ids))
    return prompt, ids, pieces


def _same_name(writer: str | None, model: str) -> bool:
    """Logs often leave out the owner: `gpt2` names `openai-community/gpt2`."""
    if not writer:
        return False
    shorter, longer = sorted(
        (name.strip().rstrip("/").lower() for name in (writer, model)), key=len
    )
    return f"/{longer}".endswith(f"/{shorter}")
