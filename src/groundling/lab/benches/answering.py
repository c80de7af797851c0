"""Turn a set into labelled texts. Its questions are put to the model, and marked."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from groundling.engines.base import Engine
from groundling.errors import InputError
from groundling.files.runs import shards_of
from groundling.lab.benches.harness import Harness
from groundling.lab.benches.items import Item, Question
from groundling.lab.benches.sets import Set
from groundling.lab.benches.texts import Sample, Text, encode, encode_prompt
from groundling.lab.benches.writing import SampleRequest, write
from groundling.text.sentences import sentence_spans

_QUESTIONS_A_SHARD = 128


@dataclass
class AnsweredSet:
    texts: list[Text] = field(default_factory=list)
    truths: dict[str, Sequence[str]] = field(default_factory=dict)  # by source
    unlabelled: Counter[str] = field(default_factory=Counter)  # by reason
    problems: list[str] = field(default_factory=list)
    seconds: float = 0.0


def answer_set(harness: Harness, chosen: Set) -> AnsweredSet:
    answered = AnsweredSet(problems=list(chosen.problems))
    items = [entry for entry in chosen.entries if isinstance(entry, Item)]
    shards = _shards(chosen)
    for number, shard in enumerate(shards):
        harness.progress(
            f"{chosen.name}: answers", number * _QUESTIONS_A_SHARD, sum(map(len, shards))
        )
        items += _ask(harness, shard, answered)
    for item in items:
        if not item.pieces:
            answered.unlabelled["can't be verified"] += 1
            continue
        try:
            answered.texts.append(encode(harness.model, item))
        except InputError as error:
            answered.problems.append(f"{chosen.name}, {item.case.id}: {error}")
    return answered


def request_shards(model: Engine, chosen: Set) -> list[list[SampleRequest]]:
    """Return the generation requests that `answer_set` will make, by shard."""
    return [_requests(model, shard)[1] for shard in _shards(chosen)]


def _shards(chosen: Set) -> list[list[Question]]:
    questions = [entry for entry in chosen.entries if isinstance(entry, Question)]
    return [shard for _, shard in shards_of(questions, _QUESTIONS_A_SHARD)]


def _requests(
    model: Engine, questions: list[Question]
) -> tuple[list[Question], list[SampleRequest]]:
    """Return the questions that fit the model's window, and a generation request for each."""
    asked, requests = [], []
    for question in questions:
        prompt = question.item.case.prompt if model.tokenizer.is_chat else question.completion
        case = replace(question.item.case, prompt=prompt, writer=model.name)
        ids = encode_prompt(model, item := replace(question.item, case=case))
        if model.fits(len(ids) + (room := item.room or 0)):
            asked.append(replace(question, item=item))
            requests.append(SampleRequest(ids, room, item.brief))
    return asked, requests


def _ask(harness: Harness, questions: list[Question], answered: AnsweredSet) -> list[Item]:
    (asked, requests), items = _requests(harness.model, questions), []
    answered.unlabelled.update(["doesn't fit the model's window"] * (len(questions) - len(asked)))
    for question, written in zip(asked, write(harness.model, harness.cache, requests), strict=True):
        answered.seconds += written.seconds
        text = whole_sentences(written.value)
        pieces = question.mark(text) if text else "has no whole sentence"
        if isinstance(pieces, str):
            answered.unlabelled[pieces] += 1
        else:
            item = question.item
            items.append(replace(item, case=replace(item.case, text=text), pieces=pieces))
            answered.truths[item.source] = question.truth
    return items


def whole_sentences(written: Sample) -> str:
    """Return the text without its last sentence, if that was cut off.

    The sentence is dropped whatever it says, so that an answer's length doesn't reveal its
    label.
    """
    spans = sentence_spans(written.text)[: -1 if written.cut_off else None]
    return written.text[: spans[-1][1]] if spans else ""
