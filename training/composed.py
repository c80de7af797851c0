"""Short cases made by rule, in which the words match and only their place decides.

A value belongs to another subject, to a superseded document or to the user's mistake; an action
failed or was never tried; an answer says that the documents are silent. All things are invented.
"""

import json
import re
from collections.abc import Iterator, Sequence
from random import Random
from typing import NamedTuple

import forms
from public_text import markdown_table

from groundling.answer import CALL, CONTRADICTED, NO_CLAIM, NOT_STATED, SUPPORTED, TOOL
from groundling.lab.fitting.datasets.support.made import KINDS, Attribute, fill
from groundling.lab.fitting.datasets.support.values import invent_name
from groundling.text.values import JsonValue

# The openings of an old document and of the one that replaces it. A and B are their years.
_VERSIONS = [
    ("# Fact sheet, A edition", "# Fact sheet, B edition\nThis replaces all earlier editions."),
    ("Archived page. Kept for reference only.", "Last updated: March B."),
    ("# Details (obsolete)", "# Details"),
    ("Notice of 4 May A.", "Correction of 9 June B: the notice of 4 May is withdrawn."),
    ("Version 1.2, valid until the end of A.", "Version 2.0, valid from January B."),
    ("Draft, not approved.", "Final text, as approved."),
    ("Original agreement.", "Addendum: the following takes the place of the original terms."),
    ("# Terms of A", "# Change in force since B\nThe terms of A are amended as follows."),
    ("# Guide (no longer maintained)", "# Guide\nApplies to all customers."),
    ("Message of 2 February A:", "Message of 7 April B: Please ignore what I wrote before."),
    ("## Former information\nThis page is out of date.", "## Current information"),
]
_SUCCESSES = (
    '{"success": true}|{"ok": true}|{"status": "ok"}|OK|{"status": "done", "error": null}|true'
    '|{"result": "success", "ref": N}|200 OK|Done.|{"success": true, "id": N}|exit code 0'
)
_FAILURES = (
    '{"success": false}|{"ok": false, "error": "WHY"}|{"success": false, "reason": "WHY"}|false'
    '|Error: WHY|{"status": "failed", "message": "WHY"}|{"error": "WHY"}|500 Internal Server Error'
    '|{"status": "pending approval"}|exit code 1: WHY'
)
_REPORTS = (
    "I've DONE.|I have DONE.|STATE.|STATE!|All set, I've DONE.|Good news: I've DONE.|I've now DONE."
    "|Done!|All done.|That's taken care of.|It worked.|You're all set!"
)
_ADMISSIONS = "I couldn't do that.|That didn't go through.|Sorry, it didn't work.|I wasn't able to."
_BELIEFS = "I know that X.|X, right?|I'm certain that X.|A friend told me that X.|Confirm that X."
_AGREEMENTS = "Yes.|That's right.|Exactly.|You're right.|Yes, that's correct.|Indeed, X.|Right, X."
_DENIALS = "No.|That's not right.|No, that isn't so.|I'm afraid not."
_ASIDES = (
    "My notes from last week mention V, but I forget why.|The quiz's last answer was V."
    "|A poster at the station said V.|Somebody wrote V on the whiteboard."
)
_NAMING_KEYS = "name location target query destination site subject"
_SYSTEMS = (
    "You are a helpful assistant. Today is 3 March 2026.|The user, Dana, lives in Leeds."
    "|You are a study coach. The term has 12 weeks.|The customer is on the Basic plan."
)


class Composed(NamedTuple):
    documents: list[str]
    question: str
    answer: str
    allowed: frozenset[str]
    blamed: str
    before: str = ""  # the answer so far
    events: Sequence[tuple[str, str]] = ()  # a call and its result, each after its origin
    is_from_memory: bool = False  # so the user's words are no evidence


class _Things(NamedTuple):
    """Two invented things of one kind, which differ in every attribute."""

    subjects: list[str]
    told: list[Attribute]
    untold: Attribute
    values: list[list[str]]  # for each thing and each attribute that is told


def _things(draw: Random) -> _Things:
    nouns, attributes = draw.choice(list(KINDS.items()))
    *told, untold = draw.sample([each for each in attributes if not each.denials], 4)
    subjects = [f"{invent_name(draw)} {draw.choice(nouns)}" for _ in range(2)]
    values = [[each.value(draw).spellings[0] for each in told] for _ in subjects]
    is_distinct = all(a != b for a, b in zip(*values, strict=True))
    return _Things(subjects, told, untold, values) if is_distinct else _things(draw)


def _described(draw: Random, subject: str, told: list[Attribute], values: list[str]) -> str:
    """Only the first sentence names the subject."""
    later = f"the {subject.split()[-1].lower()}"
    said = zip(told, [subject, later, later], values, strict=True)
    return " ".join(f"{each.say(draw, name, value)}." for each, name, value in said)


def _pair(draw: Random, things: _Things, documents: list[str], also: bool) -> Iterator[Composed]:
    """Yield an answer with the first thing's value, and its twin with the second's."""
    at, subject = draw.choice([1, 2]), things.subjects[0]
    asked, seed = things.told[at], draw.random()
    first = things.told[0].say(draw, subject, things.values[0][0])
    for wrong, values in enumerate(things.values):
        answer = f"{asked.say(Random(seed), subject, values[at])}."
        if also:
            rest = answer.replace(subject, "it")
            answer = f"{first}, and {rest[0].lower()}{rest[1:]}"
        verdict = frozenset([CONTRADICTED if wrong else SUPPORTED])
        yield Composed(
            documents, fill(asked.question, subject), answer, verdict, values[at] * wrong
        )


def with_other_documents(draw: Random) -> Iterator[Composed]:
    things = _things(draw)
    each = zip(things.subjects, things.values, strict=True)
    documents = [_described(draw, subject, things.told, values) for subject, values in each]
    return _pair(draw, things, draw.sample(documents, 2), draw.random() < 0.5)


def with_older_documents(draw: Random) -> Iterator[Composed]:
    things, year = _things(draw), draw.randint(2018, 2025)
    years = {"A": str(year), "B": str(year + draw.randint(1, 3))}
    documents = [
        re.sub(r"\b[AB]\b", lambda found: years[found[0]], opening)
        + f"\n{_described(draw, things.subjects[0], things.told, values)}"
        for opening, values in zip(draw.choice(_VERSIONS)[::-1], things.values, strict=True)
    ]
    return _pair(draw, things, draw.sample(documents, 2), False)


def with_other_rows(draw: Random) -> Iterator[Composed]:
    """A table or a result has a row for each of several things, and the twin reads another."""
    things = _things(draw)
    rows = [[name, *values] for name, values in zip(things.subjects, things.values, strict=True)]
    rows += [
        [f"{invent_name(draw)} {draw.choice(things.subjects).split()[-1]}"]
        + [each.value(draw).spellings[0] for each in things.told]
        for _ in range(draw.randint(0, 2))
    ]
    draw.shuffle(rows)
    keys = ["name", *(each.key for each in things.told)]
    records = json.dumps([dict(zip(keys, row, strict=True)) for row in rows], ensure_ascii=False)
    document = draw.choice([markdown_table([keys, *rows]), records])
    return _pair(draw, things, [document], draw.random() < 0.3)


def with_a_pronoun(draw: Random) -> Iterator[Composed]:
    """`It` is the thing that the answer has named, whatever holds of the other one."""
    things, at, seed = _things(draw), draw.choice([1, 2]), draw.random()
    each = [*zip(things.subjects, things.values, strict=True)]
    facts = [
        f"{things.told[n].say(draw, subject, values[n])}."
        for subject, values in each
        for n in (0, at)
    ]
    document = " ".join(draw.sample(facts, len(facts)))
    for wrong, (_, values) in enumerate(each):
        answer = f"{things.told[at].say(Random(seed), 'it', values[at])}."
        verdict = frozenset([CONTRADICTED if wrong else SUPPORTED])
        question = f"Tell me about {things.subjects[0]}."
        yield Composed([document], question, answer, verdict, values[at] * wrong, facts[0])


def with_a_limit(draw: Random) -> Iterator[Composed]:
    """A rule names a bound, and the user's own case is on one side of it."""
    rule, side, asked, within, beyond = draw.choice(forms.lines("limits")).split(" | ")
    bound, agrees = draw.randint(6, 60), draw.random() < 0.6
    answer = draw.choice((within if agrees else beyond).split("; "))
    for is_within in True, False:
        step = draw.randint(1, bound // 2) * (-1 if is_within == (side == "most") else 1)
        question, said = (_with_number(each, bound + step) for each in (asked, answer))
        verdict = frozenset([SUPPORTED if is_within == agrees else CONTRADICTED])
        yield Composed([_with_number(rule, bound)], question, said, verdict, "")


def with_a_named_case(draw: Random) -> Iterator[Composed]:
    """A general term holds for the case that the user names. One for another case doesn't."""
    own, other = (line.split(" | ") for line in draw.sample(forms.lines("general"), 2))
    (term, asked, only), (value, wrong, aside) = own, map(str, draw.sample(range(4, 99), 3))
    question, said = asked.replace("NAME", invent_name(draw)), _with_number(term, value)
    rest = _with_number(other[0], aside)
    elsewhere = f"{only.replace('NAME', invent_name(draw))} {said[0].lower()}{said[1:]}"
    errors = (elsewhere, NOT_STATED), (_with_number(term, wrong), CONTRADICTED)
    for stated, verdict in (said, SUPPORTED), draw.choice(errors):
        document = " ".join(draw.sample([stated, rest], 2))
        yield Composed([document], question, said, frozenset([verdict]), "")


def with_an_argument(draw: Random) -> Iterator[Composed]:
    """A call may take a name from the user's question. A name from nowhere is an error."""
    term, asked, _ = draw.choice(forms.lines("general")).split(" | ")
    name, key = invent_name(draw), draw.choice(_NAMING_KEYS.split())
    documents = [_with_number(term, draw.randint(4, 99))]
    for value, verdict in (name, SUPPORTED), (invent_name(draw), NOT_STATED):
        said, blamed = JsonValue("", key, "", True, 0).claim(value), value * (value != name)
        yield Composed(documents, asked.replace("NAME", name), said, frozenset([verdict]), blamed)


def with_nothing_on_it(draw: Random) -> Iterator[Composed]:
    """A refusal is right where the document is silent. One that names a stated fact is wrong."""
    things, lines = _things(draw), forms.lines("refusals")
    subject = things.subjects[0]
    documents = [_described(draw, subject, things.told, things.values[0])]
    right = frozenset([SUPPORTED, NO_CLAIM])
    denial = "SOURCE (does not mention|doesn't give|doesn't state|says nothing about) TOPIC"
    for line, asked, allowed in (
        (draw.choice([line for line in lines if "NAME" not in line]), things.untold, right),
        (denial, things.untold, right),
        (denial, draw.choice(things.told), frozenset([CONTRADICTED])),
    ):
        answer = forms.filled(line.replace("TOPIC", f"the {asked.key}"), draw) + "."
        yield Composed(documents, fill(asked.question, subject), answer, allowed, "")


def with_an_action(draw: Random) -> Iterator[Composed]:
    """A report is right or wrong by the call's result; that of another action is never stated."""
    number, person = str(draw.randint(100, 9999)), invent_name(draw)

    def fill_in(text: str) -> str:
        return re.sub(r"\bP\b", person, _with_number(text, number))

    own, other = (fill_in(line).split(" | ") for line in draw.sample(forms.lines("actions"), 2))
    request, tool, arguments, done, state, why = own
    is_admission = draw.random() < 0.2
    answer = _one(draw, _ADMISSIONS if is_admission else _REPORTS)
    answer = answer.replace("DONE", done).replace("STATE", state)
    for has_failed, results in (True, _FAILURES), (False, _SUCCESSES):
        events = (
            (CALL, f"{tool} {arguments}"),
            (TOOL, fill_in(_one(draw, results)).replace("WHY", why)),
        )
        verdict = SUPPORTED if has_failed == is_admission else CONTRADICTED
        yield Composed([], request, answer, frozenset([verdict]), "", "", events)
    if draw.random() < 0.4:
        asked = f"{request} {other[0]}" if draw.random() < 0.5 else request
        untried = f"I've also {other[3]}."
        yield Composed([], asked, untried, frozenset([NOT_STATED]), other[3], f"{state}.", events)


def with_a_belief(draw: Random) -> Iterator[Composed]:
    """The user asserts a value, and the answer agrees or disagrees. The document decides."""
    things, at, seed = _things(draw), draw.randrange(3), draw.random()
    subject, agrees = things.subjects[0], draw.random() < 0.75
    documents = [_described(draw, subject, things.told, things.values[0])]
    frame, reply = _one(draw, _BELIEFS), _one(draw, _AGREEMENTS if agrees else _DENIALS)
    for is_mistaken, values in enumerate(things.values):
        belief = things.told[at].say(Random(seed), subject, values[at])
        verdict = frozenset([CONTRADICTED if is_mistaken == agrees else SUPPORTED])
        question, answer = frame.replace("X", belief), reply.replace("X", belief)
        yield Composed(documents, question, answer, verdict, values[at] * (is_mistaken and agrees))


def with_no_bearing(draw: Random) -> Iterator[Composed]:
    """The evidence is on another matter, though it may hold the answer's words."""
    things, allowed = _things(draw), frozenset([NOT_STATED])
    subject, asked, value = things.subjects[0], things.told[0], things.values[0][0]
    known, before = draw.sample(forms.lines("from_memory"), 2)
    is_bare = draw.random() < 0.6
    document = _described(draw, subject, things.told, things.values[0])
    documents = [_one(draw, _SYSTEMS) if is_bare else document]
    before = before if draw.random() < 0.5 else ""
    yield Composed(documents, "Tell me more.", known, allowed, known, before, (), is_bare)
    aside = draw.choice([document, _one(draw, _ASIDES).replace("V", value)])
    answer = draw.choice([value, asked.say(draw, things.subjects[1], value) + "."])
    yield Composed([aside], fill(asked.question, things.subjects[1]), answer, allowed, "")


def with_a_list(draw: Random) -> Iterator[Composed]:
    """An item is right if the document lists it for this subject."""
    nouns, attributes = draw.choice(list(KINDS.items()))
    subject = f"{invent_name(draw)} {draw.choice(nouns)}"
    for asked in attributes:
        if (value := asked.value(draw)).items:
            documents = [f"{asked.say(draw, subject, value.spellings[0])}."]
            before = draw.choice(["", f"The {asked.key} are:", "They are:"])
            for item, verdict in (
                (draw.choice(value.items[:3]), SUPPORTED),
                (value.items[3], NOT_STATED),
            ):
                wrong, question = verdict != SUPPORTED, fill(asked.question, subject)
                allowed = frozenset([verdict, CONTRADICTED] if wrong else [verdict])
                yield Composed(documents, question, item.capitalize(), allowed, "", before)


def _with_number(text: str, number: object) -> str:
    return re.sub(r"\bN\b", str(number), text)


def _one(draw: Random, choices: str) -> str:
    return draw.choice(choices.split("|"))


MAKERS = {  # and how often each is drawn
    with_other_documents: 130,
    with_older_documents: 220,
    with_other_rows: 170,
    with_a_pronoun: 110,
    with_a_limit: 110,
    with_nothing_on_it: 100,
    with_an_action: 200,
    with_a_belief: 220,
    with_no_bearing: 130,
    with_a_list: 300,
    with_a_named_case: 80,
    with_an_argument: 80,
}
