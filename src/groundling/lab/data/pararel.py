"""ParaRel's facts, as questions for a chat model and as openings for a base model."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from groundling.lab.data.catalogue import catalogue, fetch_lines

# All 39 relations, in numerical order. None marks those with so many true objects (neighbours,
# twin towns, diplomatic ties) that the table's few would call right answers wrong.
_WORDING: dict[str, tuple[str, str] | None] = {
    "P17": ("Which country is {} in?", "{} is in the country of"),
    "P19": ("In which city was {} born?", "{} was born in the city of"),
    "P20": ("In which city did {} die?", "{} died in the city of"),
    "P27": ("Which country is {} a citizen of?", "{} is a citizen of"),
    "P30": ("Which continent is {} on?", "{} lies on the continent of"),
    "P36": ("What is the capital of {}?", "The capital of {} is the city of"),
    "P37": ("What is the official language of {}?", "The official language of {} is"),
    "P39": ("Which office did {} hold?", "{} held the office of"),
    "P47": None,
    "P101": ("Which field does {} belong to or work in?", "{} is known in the field of"),
    "P103": ("What is the native language of {}?", "The mother tongue of {} is"),
    "P106": ("What is the profession of {}?", "By profession, {} is a"),
    "P108": ("Which company or organisation employed {}?", "{} is an employee of"),
    "P127": ("Who owns {}?", "{} is the property of"),
    "P131": ("In which state, region or city is {}?", "{} lies in the state or region of"),
    "P136": ("Which genre is {} known for?", "The genre of {} is"),
    "P138": ("Who or what is {} named after?", "{} takes its name from"),
    "P140": ("Which religion is {} associated with?", "The religion of {} is"),
    "P159": ("In which city is {} headquartered?", "{} has its head office in the city of"),
    "P176": ("Which company makes the {}?", "The {} is manufactured by"),
    "P178": ("Which company developed {}?", "{} was developed by"),
    "P190": None,
    "P264": ("Which record label was {} signed to?", "{} was signed to the label"),
    "P276": ("Where is {}, or where did it take place?", "The location of {} is"),
    "P279": ("What is {} a kind of?", "{} is a kind of"),
    "P361": ("What is {} a part of?", "{} forms a part of"),
    "P364": ("In which language was {} originally made?", "{} was first made in the language"),
    "P407": ("In which language is {} written?", "{} is written in the language"),
    "P413": ("Which position does {} play?", "On the field, {} plays as a"),
    "P449": ("Which network first aired {}?", "{} was first broadcast by"),
    "P463": ("Which organisation or group is {} a member of?", "{} has been a member of"),
    "P495": ("Which country does {} come from?", "{} comes from the country of"),
    "P530": None,
    "P740": ("In which city was {} founded?", "{} was formed in the city of"),
    "P937": ("In which city did {} work?", "{} worked in the city of"),
    "P1001": ("Which country or state does {} belong to?", "{} has authority in"),
    "P1303": ("Which instrument does {} play?", "The musician {} plays the"),
    "P1376": ("What is {} the capital of?", "{} serves as the capital of"),
    "P1412": ("Which language did {} speak or write in?", "{} spoke and wrote in"),
}

RELATIONS = tuple(_WORDING)
# Every third relation is kept out of `fit`, so that probes can be tested on unseen ones.
BENCH_RELATIONS = RELATIONS[2::3]
FIT_RELATIONS = tuple(relation for relation in _WORDING if relation not in BENCH_RELATIONS)


@dataclass(frozen=True)
class FactQuestion:
    relation: str
    question: str
    opening: str
    answers: tuple[str, ...]
    subject: str = ""
    source: str = "questions"  # which set it is from, as `fit` names it


def rows(folder: str, relation: str) -> list[dict[str, str]]:
    """Return a relation's `subjects_objects`, `relations` (templates) or `linking_templates`."""
    file = f"{folder}/{relation}.jsonl"
    if file not in catalogue()["pararel"]["sha256"]:
        return []
    return fetch_lines("pararel", file)


def load_questions(relations: Iterable[str]) -> list[FactQuestion]:
    """Return one question per subject and relation, with all its true objects.

    A subject that holds its own answer (the maker of the Fiat Multipla) is left out: merely
    repeating the question would count as right.
    """
    questions = []
    for relation in relations:
        if (wording := _WORDING[relation]) is None:
            continue
        objects = defaultdict(list)
        for fact in rows("subjects_objects", relation):
            objects[fact["sub_label"]].append(fact["obj_label"])
        for subject, answers in objects.items():
            question, opening = (template.format(subject) for template in wording)
            if not any(answer.casefold() in question.casefold() for answer in answers):
                questions.append(FactQuestion(relation, question, opening, tuple(answers), subject))
    return questions
