"""Make the head that tells whether a heading or a lead-in claims anything.

python training/titles.py

It replaces that one head in the shipped file. Its figures are from subjects that it didn't see.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, compress
from pathlib import Path
from random import Random
from typing import NamedTuple

import authoring
import torch
from forms import filled
from learning import any_word_network, fold_of

from groundling import defaults, lab
from groundling.answer import NO_CLAIM
from groundling.probes.heads import Network
from groundling.support.heads import LEAST_TITLE_ODDS, SHIPPED, TITLE, load_heads, save_heads
from groundling.support.models.embedding import SentenceEncoder
from groundling.support.questions import has_auxiliary
from groundling.support.verifier import strip_punctuation
from groundling.text.markdown import read_line
from groundling.text.sentences import sentence_spans
from groundling.text.words import split_words

Example = tuple[str, bool, str]  # a text, whether it claims anything, and its group

POINTERS = """\
(here is|here's) (how|why|what to do|what I found|the plan|a summary|the breakdown|an example)
(here is|here's) (what you need to know|how it works|where things stand|what happens next)
(here is|here's) (what I recommend|the short version|the full list|the calculation|my advice)
(here are|these are|below are) (the steps|the details|your options|some tips|the key points)
(here are|these are) (a few ideas|the results|the figures|the highlights|the main differences)
(follow|try|use|take|repeat|work through) (these steps|the steps below|this approach|this checklist)
(do|try|run|check|note|consider|add|enter|bring|remember) (this|the following|these|one of these)
(do it|use it|set it up|proceed|apply it|prepare it|take them|continue) \
(as follows|like so|this way)
(the steps|the details|the options|the results|the rules) (are|are as follows|are below|follow)
(it|the process|this|the calculation|the result) (works like this|goes as follows|looks like this)
(it|that|the total) (breaks down|can be summarised|can be explained|is worked out) (as follows|so)
(there are|you have|I see) (a few|several|some|a couple of) (options|things to check|ways|choices)
(a few|some|several|other) (things|points|details) (to keep in mind|stand out|worth knowing|matter)
(keep these in mind|see below|read on|have a look|start with|start here|pick one|watch out for)
(let's|let me|I'll) (go through it|break it down|look at each|explain|compare them|sum up)
(you can|you could|you'll need to|you should|I'd suggest you|please) (do this|try the following)
(the list|the table|this example|the code|the summary) (below shows|shows how|sums it up|explains)\
"""
LABELS = """overview|summary|introduction|background|details|steps|next steps|conclusion|key points
notes|note|warning|important|tip|tips|example|examples|usage|setup|requirements|prerequisites|pros
cons|advantages|drawbacks|features|benefits|pricing|results|findings|analysis|recommendation|status
cause|fix|solution|problem|impact|timeline|sources|references|FAQ|answer|short answer|bottom line
key takeaways|in short|final thoughts|instructions|method|options|exceptions|limitations|caveats
comparison|explanation|calculation|output|contact|location|safety|good to know|things to avoid
getting started|quick start|further reading|known issues|best practices|common mistakes|verdict
additional information|other considerations|important notes|open questions|work completed|update
recommended actions|required documents|changes made|items affected|step-by-step guide|good news"""
_LONGEST_LABEL, _LONGEST_SENTENCE = 3, 12  # words
_SLOT = re.compile(r"\b(?:THEME|TASK|CLAUSE|HEADLINE|POINTER|LABEL)\b")
_NOUN_PHRASE = re.compile(r"\b(?:of|for|about|with|in|on|from) ((?:[\w-]+ ){1,2}[\w-]+)[.,;] ")
_VERB_PHRASE = re.compile(
    r"\b(?:[Yy]ou (?:can|should|must)|(?:need|have|want) to) ([\w' -]{8,50})[.,;]"
)


class Subject(NamedTuple):
    """What fills the templates. Themes and tasks claim nothing, and the others do."""

    group: str  # held out together
    themes: list[str]
    tasks: list[str]
    clauses: list[str]
    headlines: list[str]


def from_templates(subjects: Sequence[Subject], draw: Random) -> Iterator[Example]:
    """Yield headings and lead-ins. Each subject is in both classes, so that it is no clue."""
    for line in _lines("title_templates.txt"):
        sign, count, template = line.split(" ", 2)
        for subject in draw.choices(subjects, k=int(count)):
            yield _title(template, subject, draw), sign == "+", subject.group


def written_subjects() -> list[Subject]:
    rows = (line.split("; ") for line in _lines("title_subjects.txt"))
    return [Subject(theme, [theme], *([part] for part in rest)) for theme, *rest in rows]


def mined_subjects(scenes: Sequence[authoring.Record]) -> Iterator[Subject]:
    """Yield a subject for each scene, from its own text. These have words that ours lack."""
    for scene in scenes:
        texts = [document.get("text", "") for document in scene["documents"]]
        texts += [answer["text"] for *_, answer in authoring.numbered([scene])]
        lines = [read_line(text[a:b]) for text in texts for a, b in sentence_spans(text)]
        prose = " ".join(line.text for line in lines if line.text.endswith("."))
        themes = [each for each in _NOUN_PHRASE.findall(prose) if not has_auxiliary(each)]
        clauses = [text for text, claims in _short_sentences(scene) if claims and "(" not in text]
        if themes and clauses and (tasks := _VERB_PHRASE.findall(prose)):
            yield Subject(scene["id"], themes, tasks, clauses, clauses)


def from_conversations(scenes: Sequence[authoring.Record]) -> Iterator[Example]:
    """Yield the documents' shortest headings, and the answers' short sentences as labelled."""
    for scene in scenes:
        for document in scene["documents"]:
            for line in map(read_line, document.get("text", "").splitlines()):
                if line.is_heading and len(line.text.split()) <= _LONGEST_LABEL:
                    yield line.text, False, scene["id"]
        for text, claims in _short_sentences(scene):
            yield text, claims, scene["id"]


def _short_sentences(scene: authoring.Record) -> Iterator[tuple[str, bool]]:
    """Yield the answers' sentences that could stand as a heading, and whether each claims."""
    for *_, answer in authoring.numbered([scene]):
        for each in () if "form" in answer else answer["sentences"]:
            line = read_line(answer["text"][each["start"] : each["end"]])
            is_agreed = each.get("second", each["verdict"]) == each["verdict"]
            is_prose = not line.is_item and not line.text.startswith("|")
            if is_agreed and is_prose and len(line.text.split()) <= _LONGEST_SENTENCE:
                yield strip_punctuation(line.text), each["verdict"] != NO_CLAIM


def train_title_head(encoder: SentenceEncoder) -> Network:
    """Print how the head does on groups that it didn't see, and then fit it on all."""
    paths = sorted(Path(__file__).with_name("conversations").glob("*.jsonl"))
    scenes, draw = [scene for path in paths for scene in authoring.read(path)], Random(0)
    found = chain(
        from_conversations(scenes),
        from_templates(list(mined_subjects(scenes)), draw),
        from_templates(written_subjects(), draw),
    )
    examples = {
        strip_punctuation(text): (claims, fold_of(group))
        for text, claims, group in found
        if split_words(text)
    }
    texts = [each.words for each in encoder(list(examples))]
    claims, folds = map(torch.tensor, zip(*examples.values(), strict=True))
    held = folds == 0
    trial = any_word_network(list(compress(texts, ~held)), claims[~held])
    guesses = (
        torch.tensor([trial(words).logsumexp(dim=0) for words in compress(texts, held)])
        > LEAST_TITLE_ODDS
    )
    found, false = (guesses[side].float().mean() for side in (claims[held], ~claims[held]))
    print(f"{TITLE}, on unseen subjects: {found:.3f} found, {false:.3f} false")
    return any_word_network(texts, claims)


def _title(template: str, subject: Subject, draw: Random) -> str:
    values = {
        "THEME": subject.themes,
        "TASK": subject.tasks,
        "CLAUSE": subject.clauses,
        "HEADLINE": subject.headlines,
        "POINTER": POINTERS.splitlines(),
        "LABEL": re.split(r"[|\n]", LABELS),
    }
    text = _SLOT.sub(lambda slot: draw.choice(values[slot[0]]), filled(template, draw))
    return filled(text, draw)


def _lines(name: str) -> list[str]:
    return Path(__file__).with_name(name).read_text("utf-8").splitlines()[2:]


def main() -> None:
    lab.quieten()
    heads, network = load_heads(), train_title_head(SentenceEncoder(defaults.ENCODER, "cpu"))
    save_heads(replace(heads, networks={**heads.networks, TITLE: network}), SHIPPED)


if __name__ == "__main__":
    main()
