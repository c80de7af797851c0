"""Score answers that exist already, many to a pass."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from groundling.answer import VERIFIER, Answer, Sentence
from groundling.conversation import Conversation, valid_text
from groundling.engines.tokenizer import EncodedPrompt
from groundling.errors import GroundlingError, InputError, WindowError
from groundling.files.cases import Case
from groundling.scoring.evidence import with_evidence
from groundling.scoring.scorer import Scorer, answer_verdict
from groundling.scoring.setup import Setup
from groundling.text import reasoning
from groundling.text.calls import HERMES
from groundling.text.sentences import sentence_spans
from groundling.writers.replay import replay, surprisals


@dataclass(frozen=True)
class _Encoded:
    conversation: Conversation
    prompt: EncodedPrompt
    bare: EncodedPrompt | None
    ids: list[int]
    pieces: list[str]


def check_cases(
    setup: Setup, cases: Sequence[Case], evidence: bool = False
) -> list[Answer | GroundlingError]:
    """A result for each case, in order. One that can't be scored gets its error instead."""
    results: dict[int, Answer | GroundlingError] = {}
    encoded: dict[int, _Encoded] = {}
    for index, case in enumerate(cases):
        try:
            encoded[index] = _encode(setup, case)
        except WindowError as error:
            results[index] = _by_the_verifier_alone(setup, case) or error
        except InputError as error:
            results[index] = error
    bare = {index: (each.bare.ids, each.ids) for index, each in encoded.items() if each.bare}
    without = dict(zip(bare, surprisals(setup.model, list(bare.values())), strict=True))
    indices, pairs = list(encoded), [(each.prompt.ids, each.ids) for each in encoded.values()]
    scorers: dict[int, Scorer] = {}
    reading = setup.probe.layers, setup.needs_top_logprobs, setup.prefixes
    if setup.verification and any(each.conversation.documents for each in encoded.values()):
        setup.verification.load_meanwhile()
    for place, found in replay(setup.model, pairs, *reading):
        index = indices[place]
        each, foreign = encoded[index], cases[index].is_by_another(setup.model.name)
        steps = found.steps(each.pieces, without[index].tolist() if index in without else ())
        with _recording(results, index):
            scorer = setup.scorer(each.prompt, each.conversation, foreign=foreign, live=False)
            scorer.read_whole(steps)
            scorers[index] = scorer
    Scorer.judge_together([*scorers.values()])
    for index, scorer in scorers.items():
        case, model = cases[index], setup.model
        with _recording(results, index):
            answer = scorer.answer(model.name, id=case.id, observer=not case.is_by(model.name))
            conversation = encoded[index].conversation
            results[index] = with_evidence(model, conversation, answer) if evidence else answer
    return [results[index] for index in range(len(cases))]


@contextmanager
def _recording(results: dict[int, Answer | GroundlingError], index: int) -> Iterator[None]:
    try:
        yield
    except GroundlingError as error:
        results[index] = error


def check_one(setup: Setup, case: Case, evidence: bool = False) -> Answer:
    """The same for a single case, whose error is raised."""
    (result,) = check_cases(setup, [case], evidence)
    if isinstance(result, GroundlingError):
        raise result
    return result


def _encode(setup: Setup, case: Case) -> _Encoded:
    model, conversation = setup.model, case.conversation()
    model.refuse_huge([*conversation.texts, valid_text(case.text, "The answer")])
    prompt, bare = model.tokenizer.encode_prompt(conversation), setup.without_context(conversation)
    if HERMES.trigger in case.text:
        prompt = replace(prompt, calls=HERMES)
    if not case.text.strip():
        raise InputError("The answer is empty, so there is nothing to score.")
    if not reasoning.without_reasoning(case.text):
        raise InputError("The answer is all thinking, so there is nothing to score.")
    if not reasoning.has_reasoning(case.text, prompt.thinking):  # logs often leave it out
        prompt = model.tokenizer.close_thinking(prompt)
        bare = bare and model.tokenizer.close_thinking(bare)
    ids, pieces = model.encode_after(prompt.ids, case.text)
    return _Encoded(conversation, prompt, bare, ids, pieces)


def _by_the_verifier_alone(setup: Setup, case: Case) -> Answer | None:
    """For a context that the model can't read whole. None unless every sentence gets a verdict."""
    if not (judge := setup.judge(case.conversation())):
        return None
    text = reasoning.without_reasoning(case.text)
    sentences = judge([Sentence(text[a:b], a, b, 1.0, True) for a, b in sentence_spans(text)])
    if not sentences or not all(sentence.support for sentence in sentences):
        return None
    risks = [sentence.risk for sentence in sentences]
    risk, flagged = answer_verdict(risks, judge.calibration, setup.threshold, True)
    about = setup.model.name, not case.is_by(setup.model.name), judge.calibration.name
    return Answer(case.id, text, risk, flagged, *about, tuple(sentences), (), signals=(VERIFIER,))
