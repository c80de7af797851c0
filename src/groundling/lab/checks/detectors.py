"""`check --detector`: other detectors' scores, beside the probe's."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

from groundling.answer import DIGITS, Answer
from groundling.errors import GroundlingError, InputError
from groundling.files.cases import read_case
from groundling.files.records import Record
from groundling.json_values import Row
from groundling.lab.benches.detectors import LEARNERS, DetectorChoice, build_detectors
from groundling.lab.benches.detectors.scoring import TEXTS_A_SHARD, DetectorResult, score_texts
from groundling.lab.benches.harness import Harness
from groundling.lab.benches.items import SENTENCE, Item, Piece, whole
from groundling.lab.benches.texts import Text, encode
from groundling.lab.checks.job import Failure

Checked = tuple[Answer | Failure, Record]


class DetectorPanel:
    def __init__(self, harness: Harness, choices: Sequence[DetectorChoice]) -> None:
        for name, argument, named, _ in choices:
            if name in LEARNERS and named and not argument:
                raise InputError(
                    f"{name} learns from labels. Name a labelled file or a set to train it on, "
                    f"as in --detector {name}=xquad."
                )
        ready = [each for each in choices if each.name not in LEARNERS or each.argument]
        self._harness, self._detectors = harness, build_detectors(harness, ready)

    def judge(self, checked: Iterable[Checked]) -> Iterator[tuple[Answer | Failure, Record, Row]]:
        """Yield each checked row with every detector's scores for the answer and its sentences."""
        checked = iter(checked)
        while shard := list(islice(checked, TEXTS_A_SHARD)):
            found: list[Row] = [{} for _ in shard]
            texts: dict[int, Text] = {}
            for row, (result, record) in enumerate(shard):
                try:
                    if isinstance(result, Answer):
                        texts[row] = encode(self._harness.model, _item(result, record))
                except InputError as error:
                    found[row] = {each.name: {"error": str(error)} for each in self._detectors}
            scored = score_texts(self._harness, list(texts.values()), self._detectors)
            for row, each in zip(texts, scored, strict=True):
                found[row] = {d.name: _scores(each.outcomes.get(d.name)) for d in self._detectors}
            yield from ((*pair, scores) for pair, scores in zip(shard, found, strict=True))


def _item(answer: Answer, record: Record) -> Item:
    if not (spans := [(sentence.start, sentence.end) for sentence in answer.sentences]):
        raise InputError("The answer has no sentence.")
    pieces = [whole(answer.text, False)]
    pieces += [Piece(SENTENCE, span, False) for span in spans]
    return Item(replace(read_case(record), text=answer.text), pieces, boundaries=spans)


def _scores(outcome: DetectorResult | None) -> Row | None:
    """Format a detector's result. None means that it needs a context, and the row has none."""
    if outcome is None:
        return None
    if isinstance(outcome.values, GroundlingError):
        return {"error": str(outcome.values)}
    answer, *sentences = (round(float(value), DIGITS) for value in outcome.values)
    return {"answer": answer, "sentences": sentences}
