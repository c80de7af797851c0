"""The verdict on a whole answer, from its scored sentences."""

from collections.abc import Sequence
from dataclasses import replace

from groundling.answer import DIGITS, OBSERVER, PROBABILITIES, Answer, Sentence
from groundling.errors import InputError
from groundling.probes.heads import Calibration, answer_risk
from groundling.text.sentences import sentence_spans

_CERTAIN = 0.995  # a risk that reads 1.00


class UnscoredError(InputError):
    """The answer is there, but no signal is."""


def answer_verdict(
    sentences: Sequence[Sentence],
    by_probe: Calibration,
    by_verifier: Calibration,
    threshold: float | None,
) -> tuple[float, bool]:
    """The answer's risk, and whether it is flagged.

    The sentences that the verifier judged are held against its levels, and the rest against the
    probe's. The risks of untested ones are no scores, so they don't add up.
    """
    least = max((each.risk for each in sentences if each.untested), default=0.0)
    sentences = [each for each in sentences if not each.untested]
    risk = max(float(round(answer_risk([each.risk for each in sentences]), DIGITS)), least)
    if any(each.unchecked for each in sentences):
        return risk, True
    if threshold is not None:
        return risk, risk > threshold
    claims = [each for each in sentences if each.risk]  # a pleasantry doesn't raise the level
    judged = [each.risk for each in claims if each.support]
    others = [each.risk for each in claims if not each.support]
    is_over = by_verifier.flags_answer(judged) or by_probe.flags_answer(others)
    return risk, is_over or risk >= _CERTAIN


def require_scored(answer: Answer) -> Answer:
    """Refuse another writer's answer if nothing scored it. Tokens without a signal are dropped."""
    if not answer.text.strip():
        kind = "all thinking" if answer.reasoning else "empty"
        raise UnscoredError(f"The answer is {kind}, so there is nothing to score.")
    if not (answer.signals or answer.unchecked):
        raise UnscoredError(
            "There is nothing to score it by: no log-probabilities, and no documents that the "
            "verifier can hold it against. Give a context, or name a local observer with --model."
        )
    return answer if {PROBABILITIES, OBSERVER} & {*answer.signals} else replace(answer, tokens=())


def unchecked_answer(text: str, model: str, reason: str) -> Answer:
    """The result for a text whose scoring failed or was given up."""
    spans = sentence_spans(text)
    sentences = [Sentence(text[a:b], a, b, 1.0, True, unchecked=reason) for a, b in spans]
    return Answer(None, text, 1.0, True, model, False, "none", tuple(sentences), ())
