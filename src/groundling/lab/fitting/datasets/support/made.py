"""Rule-generated answers about invented things, with contexts in prose, lists, tables or JSON."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from random import Random

from groundling.answer import CONTRADICTED, NOT_STATED, SUPPORTED
from groundling.files.cases import Case
from groundling.lab.fitting.datasets.support.values import Value, invent_name, maker


@dataclass(frozen=True)
class Attribute:
    key: str
    value: Callable[[Random], Value]
    question: str
    ways: list[str]
    denials: list[str]

    def say(self, draw: Random, subject: str, value: str) -> str:
        way = draw.choice(self.denials if self.denials and value == "no" else self.ways)
        return fill(way, subject, value)


@dataclass(frozen=True)
class SyntheticAnswer:
    case: Case  # its last sentence is the labelled one
    verdict: str
    blamed: str  # words of it
    group: str


def _read_kinds() -> dict[tuple[str, ...], list[Attribute]]:
    kinds: dict[tuple[str, ...], list[Attribute]] = {}
    for line in Path(__file__).with_name("attributes.txt").read_text().splitlines()[2:]:
        if line.startswith("["):
            attributes = kinds[tuple(line.partition("] ")[2].split(", "))] = []
            continue
        key, spec, question, ways, *denials = line.split(" | ")
        denied = denials[0].split("; ") if denials else []
        attributes.append(Attribute(key, maker(spec), question, ways.split("; "), denied))
    return kinds


KINDS = _read_kinds()
Facts = dict[str, dict[str, Value]]  # by subject and key
_PAIRS = [
    ("A bought B last spring", "B was acquired by A"),
    ("A owes money to B", "B is a creditor of A"),
    ("A beat B in the final", "B lost the final to A"),
    ("A is larger than B", "B is smaller than A"),
    ("A supplies parts to B", "B gets parts from A"),
    ("A opened before B", "B opened after A"),
]
_SUMS = [
    (
        "S owns {a} vans and {b} lorries.",
        "How many vehicles does S own?",
        "S owns {} vehicles in total.",
        int.__add__,
    ),
    (
        "S sold {a} tickets on Friday and {b} on Saturday.",
        "How many tickets were sold?",
        "S sold {} tickets over the two days.",
        int.__add__,
    ),
    (
        "A room at S is ${a} and breakfast is ${b}.",
        "What do both cost?",
        "A room with breakfast comes to ${}.",
        int.__add__,
    ),
    (
        "S had {a} members, and {b} of them left.",
        "How many remain?",
        "S has {} members left.",
        int.__sub__,
    ),
    (
        "S charges €{a} a night. The stay is {b} nights.",
        "What does the stay cost?",
        "The stay costs €{}.",
        int.__mul__,
    ),
]


def fill(way: str, subject: str, value: str = "") -> str:
    text = re.sub(r"\b[SV]\b", lambda slot: subject if slot[0] == "S" else value, way)
    return text[0].upper() + text[1:]


def made(count: int, seed: int = 0) -> Iterator[SyntheticAnswer]:
    draw = Random(seed)
    while count > 0:
        answers = list(draw.choices([_about_things, _roles, _sums], [10, 1, 2])[0](draw))
        count -= len(answers)
        yield from answers


def _about_things(draw: Random) -> Iterator[SyntheticAnswer]:
    nouns, attributes = draw.choice(list(KINDS.items()))
    *told, untold = draw.sample(attributes, draw.randint(2, 6))
    article = draw.choice(["", "the "])
    subjects = [
        f"{article}{invent_name(draw)} {draw.choice(nouns)}" for _ in range(draw.randint(1, 3))
    ]
    facts = {subject: {a.key: a.value(draw) for a in told} for subject in subjects}
    context = draw.choice([_prose, _prose, _prose, _bullets, _table, _json])(draw, facts, told)
    for _ in range(4):
        subject, asked = draw.choice(subjects), draw.choice(told)
        verdict = draw.choices([SUPPORTED, CONTRADICTED, NOT_STATED], [11, 6, 3])[0]
        value = facts[subject][asked.key]
        said = draw.choice(value.spellings)
        if verdict == NOT_STATED and draw.random() < 0.3:  # the value is there, of something else
            subject = f"{invent_name(draw)} {draw.choice(nouns)}"
        elif verdict == NOT_STATED:
            said = draw.choice((value := (asked := untold).value(draw)).spellings)
        elif verdict == CONTRADICTED:
            rivals = [each[asked.key] for each in facts.values()] + [
                asked.value(draw) for _ in "123456"
            ]
            others = [r.spellings[0] for r in rivals if not {*r.spellings} & {*value.spellings}]
            if not (options := (value.misses if draw.random() < 0.6 else []) or others[:1]):
                continue
            said = draw.choice(options)
        question, style = fill(asked.question, subject), draw.random()
        answer = asked.say(draw, subject, said) + "."
        blamed = answer.replace(subject, "") if asked.denials or verdict == NOT_STATED else said
        if style < 0.25 and value.items:
            item = draw.choice(value.items[:3]) if verdict != CONTRADICTED else value.items[3]
            answer, blamed = draw.choice(["- ", "1. "]) + item.capitalize(), item
            verdict = verdict if verdict == SUPPORTED else NOT_STATED
        elif style < 0.25:
            answer, blamed = said[0].upper() + said[1:] + draw.choice([".", ""]), said
        elif style < 0.45 and subject in facts and (rest := [a for a in told if a is not asked]):
            other = draw.choice(rest)
            true = other.say(draw, subject, draw.choice(facts[subject][other.key].spellings))
            first, second = draw.sample([true, answer[:-1]], 2)
            second = re.sub(f"(?i){subject}", "it", second)
            if second.split()[0] in _COMMON:
                second = second[0].lower() + second[1:]
            answer = f"{first}, and {second}."
        elif style < 0.6:
            answer = re.sub(
                f"(?i)^{subject}",
                draw.choice(["It", f"The {subject.split()[-1].lower()}"])
                if len(subjects) == 1 and subject in facts
                else subject,
                answer,
            )
        blamed = "" if verdict == SUPPORTED else blamed
        yield SyntheticAnswer(Case(question, answer, context), verdict, blamed, asked.key)


_COMMON = {
    "The",
    "You",
    "There",
    "A",
    "No",
    "To",
    "Smoking",
    "Costs",
    "Guests",
    "Parking",
    "Holders",
}


def _roles(draw: Random) -> Iterator[SyntheticAnswer]:
    names, ways = [invent_name(draw) for _ in "AB"], draw.choice(_PAIRS)

    def told(way: str, pair: list[str]) -> str:
        return re.sub(r"\b[AB]\b", lambda slot: pair[slot[0] == "B"], way) + "."

    context = told(draw.choice(ways), names)
    for pair, verdict in (names, SUPPORTED), (names[::-1], CONTRADICTED):
        case = Case("What do we know?", told(draw.choice(ways), pair), context)
        yield SyntheticAnswer(
            case, verdict, "" if verdict == SUPPORTED else " ".join(names), ways[0]
        )


def _sums(draw: Random) -> Iterator[SyntheticAnswer]:
    (context, question, answer, combine), name = draw.choice(_SUMS), invent_name(draw)
    a, b = draw.randint(20, 140), draw.randint(2, 19)
    wrong = draw.choice([combine(a, b) + draw.choice([-1, 1, 10]), a])
    for number, verdict in (combine(a, b), SUPPORTED), (wrong, CONTRADICTED):
        texts = (
            fill(each, name) for each in (question, answer.format(number), context.format(a=a, b=b))
        )
        yield SyntheticAnswer(
            Case(*texts), verdict, "" if verdict == SUPPORTED else str(number), question
        )


def _prose(draw: Random, facts: Facts, told: list[Attribute]) -> list[str]:
    documents = []
    for subject, values in facts.items():
        sentences = [a.say(draw, subject, draw.choice(values[a.key].spellings)) for a in told]
        for place in range(1, len(sentences)):
            if draw.random() < 0.4 and re.match(f"(?i){subject}|It ", sentences[place - 1]):
                sentences[place] = re.sub(f"(?i)^{subject}", "It", sentences[place])
        documents.append(". ".join(sentences) + ".")
    return documents


def _rows(draw: Random, facts: Facts) -> list[dict[str, str]]:
    return [
        {
            "name": subject.removeprefix("the "),
            **{k: draw.choice(v.spellings) for k, v in values.items()},
        }
        for subject, values in facts.items()
    ]


def _bullets(draw: Random, facts: Facts, _: list[Attribute]) -> str:
    return "\n".join(
        f"\n## {cell}" if key == "name" else f"- {key.capitalize()}: {cell}"
        for row in _rows(draw, facts)
        for key, cell in row.items()
    )


def _table(draw: Random, facts: Facts, _: list[Attribute]) -> str:
    rows = _rows(draw, facts)
    lines = [
        [key.capitalize() for key in rows[0]],
        ["---"] * len(rows[0]),
        *(r.values() for r in rows),
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _json(draw: Random, facts: Facts, _: list[Attribute]) -> str:
    rows = [
        {
            key.replace(" ", "_"): {"yes": True, "no": False}.get(cell, cell)
            for key, cell in row.items()
        }
        for row in _rows(draw, facts)
    ]
    return json.dumps(rows[0] if len(rows) == 1 else {"results": rows}, ensure_ascii=False)
