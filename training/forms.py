"""Clauses that claim nothing, fragments and statements, for the head that tells them apart."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random

from groundling.lab.fitting.datasets.support.made import KINDS
from groundling.lab.fitting.datasets.support.values import invent_name
from groundling.support.claims import Form

SOURCES = """the context|the passage|the passages|the document|the provided documents|the text
the sources|the given passages|the provided context|the material|the excerpts|the knowledge base
the data|the search results|the article|the file you shared|my documents|the manual|the policy
the handbook|the guide|the report|the records|the page|the files|the contract|the listing
the schedule|the menu|the leaflet|the table|the invoice|the brochure|the notes|the email|the FAQ
the catalogue|the transcript|the agenda|the label|the letter|the notice|the tool's result|the log"""
TOPICS = """the price|a phone number|the opening hours|the author's name|a refund policy|parking
the release date|the number of employees|the head of sales|any side effects|the cause|discounts
the delivery time|the exact location|last year's profit|who designed it|how to reset it
the age limit|how to prepare the soil for planting|the difference between the two methods
whether pets can travel in the cabin|the salary of a nurse in that region|its founder's age
other benefits, such as lower costs or faster service|the steps for renewing a licence by post
internet access|USB ports|Bluetooth|credit cards|wheelchair access|VAT|a Sunday service|Android"""
_FILES = {"forms": Form.NOTHING, "refusals": Form.REFUSAL, "statements": Form.STATEMENT}
_CHOICE = re.compile(r"\(([^()]*)\)")
_MAY_LEAD_IN = re.compile("based on|according to|note$|passage", re.IGNORECASE)
_BEFORE_A_PHRASE = re.compile(r" (?:in|of|by|at|from|with|for|on|is|are|was|include|includes) ")


def clauses(statements: Sequence[str], draw: Random) -> Iterator[tuple[str, Form, str]]:
    """Yield clauses, each with its form and its group. `statements` all claim something."""
    for name, form in _FILES.items():
        for line in Path(__file__).with_name(f"{name}.txt").read_text().splitlines()[2:]:
            for text in dict.fromkeys(filled(line, draw) for _ in range(60)):
                yield text, form, line
    for text in statements:
        yield text, Form.STATEMENT, text
        head = re.split(r"[,:;] | that ", text)[0]
        if head != text and len(head.split()) > 3 and not _MAY_LEAD_IN.search(head):
            yield head, Form.STATEMENT, text
        if 0 < len((tail := _BEFORE_A_PHRASE.split(text)[-1]).split()) < 6 and tail != text:
            yield tail[0].upper() + tail[1:], Form.FRAGMENT, text
    for attributes in KINDS.values():
        for attribute in attributes:
            for _ in range(0 if attribute.denials else 6):
                yield draw.choice(attribute.value(draw).spellings), Form.FRAGMENT, attribute.key


def filled(line: str, draw: Random) -> str:
    """Draw one text from a template."""
    text = _CHOICE.sub(lambda found: draw.choice(found[1].split("|")), line)
    for slot, value in ("SOURCE", SOURCES), ("TOPIC", TOPICS):
        text = text.replace(slot, draw.choice(re.split(r"[|\n]", value)))
    text = " ".join(re.sub("NAME", lambda _: invent_name(draw), text).split())
    return text[0].upper() + text[1:]
