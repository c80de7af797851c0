"""The labelled claims that the verifier learns from, as it will be given them in use."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from random import Random

import authoring
import composed
import forms
from authoring import Record

from groundling import defaults
from groundling.answer import (
    CALL,
    CONTEXT,
    NO_CLAIM,
    NOT_STATED,
    SUPPORTED,
    TOOL,
    USER,
    VERDICTS,
)
from groundling.conversation import Conversation, converse
from groundling.lab.fitting.datasets.support.pairs import SETS, Pair
from groundling.lab.tuning.example import RIGHT, WRONG, ClaimExample, Span, claims_of
from groundling.support.claims import Claim, ClaimReader
from groundling.support.evidence import find_evidence, sources_of
from groundling.support.index import EvidenceSource
from groundling.support.language import LANGUAGES
from groundling.text.sentences import sentence_spans
from groundling.text.words import fold, is_function_word, word_spans

OWN = Path(__file__).with_name("conversations")
# The shares of a set's right and wrong sentences that are used. Time limits them, not supply.
SHARES = {
    "ragtruth": (0.14, 0.85),
    "summedits": (0.15, 0.2),
    "written": (0.7, 0.7),
    "made": (0.6, 0.45),
    "factcg": (0.1, 0.06),
    "fm2": (0.2, 0.2),
    "infotabs": (0.15, 0.07),
    "defacto": (0.5, 0.5),
    "begin": (0.55, 0.55),
}
_UNTWINNED = 0.55  # the share of our supported sentences without a wrong twin that is used
_IN_ENGLISH = 0.5  # the share of the English groups that the fast verifier learns from
_ALONE = 0.3, 0.4  # the shares of right and wrong claims that are also given one passage alone
_LONGEST_CLAIM = 600  # characters


def load(data: Path, without: Sequence[str] = ()) -> list[ClaimExample]:
    """Return a seeded sample of all English sets. `data` is the folder of the public ones."""
    found = [each for path in sorted(OWN.glob("*.jsonl")) for each in _own(data, path)]
    public = {name: list(_public(name)) for name in SHARES if name not in without}
    found += [each for examples in public.values() for each in examples]
    draw = Random(0)
    kept = [each for each in found if draw.random() < each.share]
    kept += [*_out_of_place(public["written"], draw), *_composed(draw)]
    return [each for each in kept if len(each.claim.text) <= _LONGEST_CLAIM]


def load_foreign(data: Path, draw: Random) -> list[ClaimExample]:
    paths = sorted((OWN / "languages").glob("*.jsonl"))
    return [each for path in paths for each in _own(data, path) if draw.random() < each.share]


def load_multilingual(data: Path, without: Sequence[str] = ()) -> list[ClaimExample]:
    """Return our conversations in other languages, and some groups of the English examples."""
    found = load_foreign(data, draw := Random(0))
    english = load(data, ["ragtruth", *without])
    found += [each for each in english if Random(each.group).random() < _IN_ENGLISH]
    return [*found, *_with_one_passage(found, draw)]


def _with_one_passage(found: Sequence[ClaimExample], draw: Random) -> Iterator[ClaimExample]:
    """Yield claims with their deciding sentence as the only document, and that sentence itself.

    Nearly all other right claims have long evidence and a long question, so without these a terse
    exchange looks wrong.
    """
    for each in found:
        if len(places := each.deciding_places) != 1 or len(each.deciding) != 1:
            continue
        text, question, claim = each.index.passages[places[0]].text, each.claim.topic, each.claim
        is_prose = each.index.sources[places[0]].origin == CONTEXT and not {*":："} & {*text}
        if not is_prose or draw.random() >= _ALONE[each.is_wrong]:
            continue
        if not each.is_wrong and draw.random() < 0.6:
            claim = claim._replace(text=text)
        if claim.text == text or NOT_STATED in each.allowed or {*claim.text} & {*"0123456789"}:
            words = word_spans(question, 0, len(question))[-draw.randint(1, 4) :]
            question = question[words[0][0] :].capitalize() if words else question
            claim = claim._replace(lead=question, topic=question)
        sources = EvidenceSource(0, text), EvidenceSource(1, question, USER)
        yield replace(
            each, sources=sources, claim=claim, deciding=[(0, 0, len(text))], part="alone"
        )


def load_for(name: str, data: Path, without: Sequence[str] = ()) -> list[ClaimExample]:
    return (load_multilingual if name == defaults.FAST else load)(data, without)


def _own(data: Path, path: Path) -> Iterator[ClaimExample]:
    """Yield each distinct sentence of an exchange once; a twin repeats most of its answer's.

    A right sentence is taken from where it follows a wrong one, if it does anywhere, so that the
    verifier learns that an error says nothing of the next sentence.
    """
    for scene in authoring.read(path):
        for exchange in scene["exchanges"]:
            found: dict[tuple[str, frozenset[str]], ClaimExample] = {}
            twinned = set()
            answers = [[*_answer(data, scene, exchange, a, path.stem)] for a in exchange["answers"]]
            for answer, examples in zip(exchange["answers"], answers, strict=True):
                own, original = dict(examples), dict(answers[answer.get("twin_of", 0)])
                for place, example in examples:
                    key, before = (example.claim.text, example.allowed), own.get(place - 1)
                    if key not in found or (before and before.is_wrong and not example.is_wrong):
                        found[key] = example
                    if example.is_wrong and place in original:
                        twinned.add(original[place].claim.text)
            for each in found.values():
                is_scarce = SUPPORTED not in each.allowed or each.claim.text in twinned
                yield each if is_scarce else replace(each, share=_UNTWINNED)


def _answer(
    data: Path, scene: Record, exchange: Record, answer: Record, part: str
) -> Iterator[tuple[int, ClaimExample]]:
    """Yield an answer's sentences as the product splits them, each with its place."""
    conversation = _conversation(data, scene, exchange, answer)
    sources, placed = tuple(sources_of(conversation)), list(_places(conversation))
    text = answer["text"]
    offset = text.index("{") if answer.get("form") == "call" else 0
    for place, ((start, end), claim, value) in enumerate(claims_of(conversation, text, offset)):
        claim = claim._replace(is_foreign=part in LANGUAGES)
        labels = [s for s in answer["sentences"] if s["start"] < end and start < s["end"]]
        blamed = [
            (a - start, b - start) for s in labels for a, b in s["blamed"] if a < end and start < b
        ]
        verdicts = {each["verdict"] for each in labels}
        is_disputed = any(each.get("second") != each["verdict"] for each in labels)
        if is_disputed or not labels or (verdicts & WRONG and not blamed) or not claim.text.strip():
            continue
        is_part = not value and (labels[0]["start"] < start or end < labels[-1]["end"])
        allowed = verdicts & WRONG or verdicts & {SUPPORTED} or verdicts
        deciding = [
            (number, a - offset, b - offset)
            for label in labels
            for name, a, b in label["passages"]
            for number, holder, offset in placed
            if holder == name
        ]
        allowed = RIGHT if is_part and allowed == {SUPPORTED} else frozenset(allowed)
        yield (
            place,
            ClaimExample(
                sources, claim, allowed, [] if value else blamed, deciding, scene["id"], part
            ),
        )


def _conversation(data: Path, scene: Record, exchange: Record, answer: Record) -> Conversation:
    """Find the evidence as the product does. Every other document has its name."""
    messages, texts = authoring.shown(data, scene, exchange, answer)
    names = [each.get("name") if at % 2 else None for at, each in enumerate(scene["documents"])]
    named = [{"text": t, "id": name} if name else t for t, name in zip(texts, names, strict=True)]
    return find_evidence(converse(messages, named), lambda _: -math.inf)


def _places(conversation: Conversation) -> Iterator[tuple[int, str, int]]:
    """Yield each source's number, with the name of the text that holds it and its offset there."""
    for each in conversation.sources:
        if each.message is None:
            yield each.document, f"d{each.document}", 0
        else:
            content = conversation.messages[each.message]["content"]
            before = len(content) + 1 if content and each.origin == CALL else 0
            yield each.document, f"m{each.message}", before + (each.start or 0)


def _public(name: str) -> Iterator[ClaimExample]:
    for case, pairs in groupby(SETS[name](), lambda pair: pair.case):
        conversation = case.conversation()
        sources = [EvidenceSource(*each) for each in conversation.numbered.items()]
        sources.append(EvidenceSource(len(sources), conversation.question, USER))
        reader = ClaimReader("", conversation.question, conversation.numbered)
        earlier = sentence_spans(case.text)
        for pair in pairs:
            for span in (each for each in earlier if each[1] <= pair.span[0]):
                reader.read(case.text[slice(*span)])
            earlier = [each for each in earlier if each[0] >= pair.span[1]]
            claim = reader.read(case.text[slice(*pair.span)])
            allowed = frozenset([pair.verdict]) if pair.verdict in VERDICTS else WRONG
            if name == "ragtruth" and pair.verdict == SUPPORTED:  # it only marks what is wrong
                allowed = RIGHT
            labels = allowed, _blamed(pair, claim.text), (), pair.group, pair.part
            yield ClaimExample(
                tuple(sources), claim, *labels, SHARES[name][allowed <= WRONG], pair.key
            )


def _blamed(pair: Pair, claim: str) -> list[Span]:
    errors = set(fold(pair.blamed).split())
    words = ((span, claim[slice(*span)]) for span in word_spans(claim, 0, len(claim)))
    return [s for s, word in words if errors & {*fold(word).split()} and not is_function_word(word)]


def _out_of_place(written: Sequence[ClaimExample], draw: Random) -> Iterator[ClaimExample]:
    """Yield pleasantries, refusals and claims, each with a document on another subject."""
    kinds = {"forms": frozenset([NO_CLAIM]), "statements": WRONG, "refusals": RIGHT}
    for name, allowed in kinds.items():
        for text in forms.sentences(name, 4, draw):
            host = draw.choice(written)
            question = "Can you help me with this?" if name == "refusals" else host.claim.topic
            sources = host.sources[0], EvidenceSource(1, question, USER)
            yield ClaimExample(
                sources, Claim(text, question, question), allowed, (), (), host.group, name
            )
    for each in draw.sample(written, 120):
        if (host := draw.choice(written)).group != each.group:
            sources = host.sources[0], each.sources[-1]
            yield ClaimExample(
                sources, each.claim, frozenset([NOT_STATED]), (), (), host.group, "unrelated"
            )


def _composed(draw: Random) -> Iterator[ClaimExample]:
    for make, count in composed.MAKERS.items():
        part = make.__name__.replace("_", " ")
        for number in range(count):
            for case in make(draw):
                texts = [(CONTEXT, each) for each in case.documents]
                texts += [] if case.is_from_memory else [(USER, case.question), *case.events]
                sources = tuple(
                    EvidenceSource(at, text, origin, call=at - 1 if origin == TOOL else None)
                    for at, (origin, text) in enumerate(texts)
                )
                found = re.finditer(re.escape(case.blamed), case.answer) if case.blamed else ()
                claim = Claim(case.answer, f"{case.question} {case.before}".strip(), case.question)
                labels = case.allowed, [each.span() for each in found], ()
                yield ClaimExample(sources, claim, *labels, f"{part} {number}", part)
