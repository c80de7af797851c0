"""True facts with their templates, from ParaRel or from a user's table."""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from groundling.errors import InputError
from groundling.files.records import read_records
from groundling.files.rows import BadRows, Complain, spelled_alike, text_field
from groundling.lab.data import pararel

logger = logging.getLogger(__name__)

_COLUMNS = ("subject", "relation", "object", "template", "link")
_ENDS_ON_OBJECT = re.compile(r"\[Y\][\s.,!]*$")


@dataclass(frozen=True)
class Template:
    pattern: str
    lemma: str = ""
    link: str | None = None

    def query(self, subject: str) -> str:
        """Return the template's text before the object, with the subject filled in."""
        return " ".join(self.pattern.partition("[Y]")[0].split()).replace("[X]", subject)


@dataclass
class Relation:
    name: str
    place: str  # for messages
    templates: list[Template] = field(default_factory=list)
    objects: dict[str, list[str]] = field(default_factory=dict)  # each subject's true ones

    def add(self, subject: str, object_: str) -> None:
        if object_ not in (known := self.objects.setdefault(subject, [])):
            known.append(object_)

    def add_template(self, template: Template) -> None:
        if all(template.query("[X]") != other.query("[X]") for other in self.templates):
            self.templates.append(template)


def pararel_relations() -> list[Relation]:
    relations = [Relation(name, "ParaRel") for name in pararel.RELATIONS]
    for relation in relations:
        for row in pararel.rows("relations", relation.name):
            if _ENDS_ON_OBJECT.search(row["pattern"]):
                relation.add_template(Template(row["pattern"], row["extended_lemma"]))
        for row in pararel.rows("subjects_objects", relation.name):
            relation.add(row["sub_label"], row["obj_label"])
    return relations


def pararel_link(relation: str, lemma: str) -> str | None:
    rows = pararel.rows("linking_templates", relation)
    return next((row["pattern"] for row in rows if row["extended_lemma"] == lemma), None)


def read_relations(path: Path, complain: Complain) -> list[Relation]:
    """Read a table of true facts. A template in any row applies to its whole relation."""
    relations: dict[str, Relation] = {}
    lines: dict[tuple[str, ...], int] = {}
    bad = BadRows()
    for record in spelled_alike(read_records(path, _COLUMNS), "relation"):
        with bad.noting(path, record) as place:
            row = record.valid_fields()
            subject, name, object_ = (text_field(row, c, required=True) for c in _COLUMNS[:3])
            pattern, link = _pattern(row, "template"), _pattern(row, "link")
            first = lines.setdefault((subject, name, object_, pattern), record.line)
            if first != record.line:
                raise InputError(f"This fact is a duplicate of line {first}.")
            relation = relations.setdefault(name, Relation(name, place))
            relation.add(subject, object_)
            if _ENDS_ON_OBJECT.search(pattern):
                relation.add_template(Template(pattern, link=link or None))
            elif pattern:
                logger.warning("%s: This template doesn't end on [Y], so it isn't used.", place)
    bad += [
        f"{relation.place}: `{relation.name}` has no `template` that ends on the object. "
        "Add one, such as `[X] is based in [Y].`"
        for relation in relations.values()
        if not relation.templates
    ]
    usable = [relation for relation in relations.values() if relation.templates]
    bad.report(usable, complain, f"{path} holds no facts.")
    return usable


def _pattern(row: Mapping[str, Any], column: str) -> str:
    pattern = text_field(row, column)
    if pattern and (pattern.count("[X]"), pattern.count("[Y]")) != (1, 1):
        second = "the object" if column == "template" else "the other subject"
        raise InputError(f"The {column} needs [X] for the subject and [Y] for {second}, once each.")
    return pattern
