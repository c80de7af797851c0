"""The default corpus: Wikipedia openings, less those that the HELM benchmark is made from."""

import json
import re

from groundling.files.corpus import Article
from groundling.lab.data.catalogue import catalogue, fetch

# WikiText puts spaces around punctuation, and a model that reads it so writes it so.
_SPACING = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r" @([-,.])@ ", r"\1"),
        (r'" ([^"]*?) "', r'"\1"'),
        (r" ([.,;:!?%)\]”])", r"\1"),
        (r"([(\[$£€#“]) ", r"\1"),
        (r" (['’](?:s|t|d|m|re|ve|ll)|n't)\b", r"\1"),
        (r"(?<=s) '(?=\s|$)", "'"),
        (r"(?<=\d) – (?=\d)", "–"),
        (r"(?<=\d): (?=\d\d\b)", ":"),
        (r"(?<=\w) / (?=\w)", "/"),
    ]
]


def normalise_spacing(text: str) -> str:
    """`Serbia 's ( 1896 – 1984 ) ,` becomes `Serbia's (1896–1984),`."""  # noqa: RUF002
    for pattern, replacement in _SPACING:
        text = pattern.sub(replacement, text)
    return text


def load_wikipedia() -> list[Article]:
    """Load one article per title, pooling the published splits, which share titles."""
    excluded = helm_titles()
    articles: dict[str, Article] = {}
    for file in catalogue()["wikipedia"]["sha256"]:
        for record in json.loads(fetch("wikipedia", file).read_bytes()):
            title = normalise_spacing(record["title"])
            if title not in excluded and title not in articles:
                articles[title] = Article(title, normalise_spacing(" ".join(record["sentences"])))
    return list(articles.values())


def helm_prompts() -> list[str]:
    lines = fetch("helm", "prompt_mapping.txt").read_text(encoding="utf-8").splitlines()
    return [prompt for line in lines if (prompt := line.partition(": ")[2].strip())]


def helm_titles() -> set[str]:
    """Return the titles in HELM's prompts, cut at every full stop, since a title may hold one."""
    titles = set()
    for prompt in helm_prompts():
        rest = prompt.partition("passage about ")[2]
        titles |= {normalise_spacing(rest[: stop.start()]) for stop in re.finditer(r"\. ", rest)}
    return titles
