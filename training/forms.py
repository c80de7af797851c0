"""Pleasantries, refusals, and claims that look like them."""

import re
from collections.abc import Iterator
from pathlib import Path
from random import Random

from groundling.lab.fitting.datasets.support.values import invent_name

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
_CHOICE = re.compile(r"\(([^()]*)\)")


def lines(name: str) -> list[str]:
    """Return the lines of a text file beside this one, after its two lines of comment."""
    return Path(__file__).with_name(f"{name}.txt").read_text().splitlines()[2:]


def sentences(name: str, each: int, draw: Random) -> Iterator[str]:
    for line in lines(name):
        yield from (filled(line, draw) + draw.choice("..!") for _ in range(each))


def filled(line: str, draw: Random) -> str:
    """Draw one text from a template."""
    text = _CHOICE.sub(lambda found: draw.choice(found[1].split("|")), line)
    for slot, value in ("SOURCE", SOURCES), ("TOPIC", TOPICS):
        text = text.replace(slot, draw.choice(re.split(r"[|\n]", value)))
    text = " ".join(re.sub("NAME", lambda _: invent_name(draw), text).split())
    return text[0].upper() + text[1:]
