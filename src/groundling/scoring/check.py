"""Score answers that exist already, many to a pass."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from groundling.answer import Answer
from groundling.conversation import Conversation, valid_text
from groundling.engines.readings import unseen
from groundling.engines.tokenizer import EncodedPrompt
from groundling.errors import GroundlingError, InputError, WindowError
from groundling.files.cases import Case, read_case
from groundling.files.records import Record
from groundling.files.runs import shards_of
from groundling.scoring.evidence import with_evidence
from groundling.scoring.scorer import Scorer
from groundling.scoring.setup import Setup
from groundling.scoring.verdict import require_scored
from groundling.text import reasoning
from groundling.text.calls import HERMES
from groundling.writers.replay import replay, surprisals

BATCH = 64  # rows that are scored together

Results = dict[int, Answer | GroundlingError]


@dataclass(frozen=True)
class _Encoded:
    conversation: Conversation
    prompt: EncodedPrompt
    bare: EncodedPrompt | None
    ids: list[int]
    pieces: list[str]


def check_records(
    setup: Setup, records: Iterable[Record], writer: str | None, evidence: bool
) -> Iterator[Answer | GroundlingError]:
    """Yield a result for each row of a file, reading a batch at a time."""
    for _, batch in shards_of(records, BATCH):
        results: Results = {}
        cases: dict[int, Case] = {}
        for index, record in enumerate(batch):
            with _recording(results, index):
                cases[index] = read_case(record, writer)
        results.update(zip(cases, check_cases(setup, [*cases.values()], evidence), strict=True))
        yield from (results[index] for index in range(len(batch)))


def check_one(setup: Setup, case: Case, evidence: bool = False) -> Answer:
    """Score a single case, and raise its error."""
    (result,) = check_cases(setup, [case], evidence)
    if isinstance(result, GroundlingError):
        raise result
    return result


def check_cases(
    setup: Setup, cases: Sequence[Case], evidence: bool = False
) -> list[Answer | GroundlingError]:
    """A result for each case, in order. One that can't be scored gets its error instead.

    The verifier alone scores a case if there is no model, or if the model can't read it whole.
    """
    require_model_for(setup, evidence)
    results: Results = {}
    encoded: dict[int, _Encoded] = {}
    scorers: dict[int, Scorer] = {}
    for index, case in enumerate(cases):
        with _recording(results, index):
            conversation = setup.find_evidence(case.conversation())
            _require_answer(case.text)
            if found := _for_the_model(setup, case, conversation):
                encoded[index] = found
            else:
                scorers[index] = setup.scorer_without_states(conversation, live=False)
                scorers[index].read_whole([unseen(reasoning.without_reasoning(case.text))])
    if encoded:
        scorers |= _replayed(setup, cases, encoded, results)
    Scorer.judge_together([*scorers.values()])
    for index, scorer in scorers.items():
        with _recording(results, index):
            results[index] = _answer(setup, cases[index], scorer, encoded.get(index), evidence)
    return [results[index] for index in range(len(cases))]


def require_model_for(setup: Setup, evidence: bool) -> None:
    if evidence and not setup.has_model:
        raise InputError("Evidence takes a local model. Name one with --model, as the observer.")


def _require_answer(text: str) -> None:
    if not valid_text(text, "The answer").strip():
        raise InputError("The answer is empty, so there is nothing to score.")
    if not reasoning.without_reasoning(text):
        raise InputError("The answer is all thinking, so there is nothing to score.")


def _for_the_model(setup: Setup, case: Case, conversation: Conversation) -> _Encoded | None:
    try:
        return _encode(setup, case, conversation) if setup.has_model else None
    except WindowError:
        if setup.verification and conversation.documents:
            return None
        raise


def _encode(setup: Setup, case: Case, conversation: Conversation) -> _Encoded:
    model = setup.model
    model.refuse_huge([*conversation.texts, case.text])
    prompt, bare = model.tokenizer.encode_prompt(conversation), setup.without_context(conversation)
    if HERMES.trigger in case.text:
        prompt = replace(prompt, calls=HERMES)
    if not reasoning.has_reasoning(case.text, prompt.thinking):  # logs often leave it out
        prompt = model.tokenizer.close_thinking(prompt)
        bare = bare and model.tokenizer.close_thinking(bare)
    ids, pieces = model.encode_after(prompt.ids, case.text)
    return _Encoded(conversation, prompt, bare, ids, pieces)


def _replayed(
    setup: Setup, cases: Sequence[Case], encoded: Mapping[int, _Encoded], results: Results
) -> dict[int, Scorer]:
    """Have the model read the answers, and feed each one's steps to a scorer."""
    if setup.verification and any(each.conversation.has_evidence for each in encoded.values()):
        setup.verification.load_meanwhile()
    bare = {index: (each.bare.ids, each.ids) for index, each in encoded.items() if each.bare}
    without = dict(zip(bare, surprisals(setup.model, list(bare.values())), strict=True))
    indices, pairs = list(encoded), [(each.prompt.ids, each.ids) for each in encoded.values()]
    reading = setup.probe.layers, setup.needs_top_logprobs, setup.prefixes
    scorers: dict[int, Scorer] = {}
    for place, found in replay(setup.model, pairs, *reading):
        index = indices[place]
        each, foreign = encoded[index], cases[index].is_by_another(setup.model.name)
        steps = found.steps(each.pieces, without[index].tolist() if index in without else ())
        with _recording(results, index):
            scorer = setup.scorer(each.prompt, each.conversation, foreign=foreign, live=False)
            scorer.read_whole(steps)
            scorers[index] = scorer
    return scorers


def _answer(
    setup: Setup, case: Case, scorer: Scorer, read: _Encoded | None, evidence: bool
) -> Answer:
    if not setup.has_model:
        return require_scored(scorer.answer(case.writer or "unknown", id=case.id))
    name = setup.model.name
    observer = not case.is_by(name)
    if not read:
        return replace(require_scored(scorer.answer(name, id=case.id)), observer=observer)
    answer = scorer.answer(name, id=case.id, observer=observer)
    return with_evidence(setup.model, read.conversation, answer) if evidence else answer


@contextmanager
def _recording(results: Results, index: int) -> Iterator[None]:
    try:
        yield
    except GroundlingError as error:
        results[index] = error
