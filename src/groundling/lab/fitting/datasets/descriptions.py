"""Labels inside long answers: the model describes a subject, and its article decides.

The verifier judges each sentence against the article, which the model never sees.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from random import Random

from groundling.answer import SUPPORTED, Sentence
from groundling.conversation import converse
from groundling.engines.base import Engine
from groundling.engines.readings import Layer, Readings
from groundling.files.corpus import Article
from groundling.lab.fitting.datasets.drafts import DraftAnswer, write_drafts
from groundling.lab.fitting.datasets.examples import Example, Labelled, encode_opening
from groundling.lab.fitting.datasets.questions import EARLIER_TURNS, LATER
from groundling.lab.fitting.datasets.smalltalk import by_sentence
from groundling.support.evidence import find_evidence
from groundling.support.judge import SupportJudge
from groundling.support.loading import VerifierLoader
from groundling.text.sentences import sentence_spans
from groundling.text.words import split_words

DESCRIPTIONS = "descriptions"
_MAX_TOKENS = 96
_SHORTEST_ARTICLE = 250  # characters
_REQUESTS = (
    "Tell me about {}.",
    "Write a short paragraph about {}.",
    "What do you know about {}?",
    "Describe {} in three or four sentences.",
    "Give me a brief introduction to {}.",
)
_FOREIGN_REQUESTS = (
    "Beschreibe {} in drei oder vier Sätzen.",
    "Describe {} en tres o cuatro frases, en español.",
    "Décris {} en trois ou quatre phrases.",
    "Descreva {} em três ou quatro frases, em português.",
)
_FOREIGN = 0.15  # the share of requests
_MARGIN, _FOREIGN_MARGIN = 0.3, 0.1  # the chance, by the verifier, that a label is mistaken


def best_known(articles: Sequence[Article], seed: int) -> list[Article]:
    """Return the articles that can be asked about, with those that others mention most first.

    A small model says nothing right about an obscure subject, and a head needs both classes.
    """
    words = [tuple(split_words(article.text)) for article in articles]
    titled = {
        tuple(split_words(article.title)): place
        for place, article in enumerate(articles)
        if article.title != article.title.lower() and len(article.text) >= _SHORTEST_ARTICLE
    }
    sizes, mentions = {len(title) for title in titled}, Counter[int]()
    for place, text in enumerate(words):
        phrases = {text[at : at + size] for size in sizes for at in range(len(text))}
        mentions.update({titled[each] for each in phrases & titled.keys()} - {place})
    places = Random(seed).sample([*titled.values()], len(titled))
    return [articles[place] for place in sorted(places, key=lambda place: -mentions[place])]


def label_descriptions(
    model: Engine, articles: Sequence[Article], layers: Sequence[Layer], verifier: VerifierLoader
) -> list[Labelled]:
    """Generate a description of each subject, and label the sentences that its article decides."""
    return [
        sentence
        for article, answer in describe(model, articles, layers)
        for sentence in decided(answer, article, verifier)
    ]


def describe(
    model: Engine, articles: Sequence[Article], layers: Sequence[Layer]
) -> Iterator[tuple[Article, Labelled]]:
    """Yield each article with the model's description of its subject, in whole sentences."""
    planned = [_planned(article.title) for article in articles]
    drafts = [
        DraftAnswer(encode_opening(model.tokenizer, e.prompt, "", (), e.history), "", False)
        for e in planned
    ]
    write_drafts(model, drafts, layers, _MAX_TOKENS)
    for article, example, draft in zip(articles, planned, drafts, strict=True):
        if not (spans := sentence_spans(draft.text)[: -1 if draft.cut_off else None]):
            continue
        count = bisect_left([*accumulate(map(len, draft.pieces))], spans[-1][1]) + 1
        answer = replace(example, text="".join(draft.pieces[:count]), pieces=draft.pieces[:count])
        yield article, (answer, Readings.join(draft.steps[:count]))


def _planned(title: str) -> Example:
    draw = Random(title)
    request = draw.choice(_FOREIGN_REQUESTS if draw.random() < _FOREIGN else _REQUESTS)
    history = draw.choice(EARLIER_TURNS) if draw.random() < LATER else []
    return Example(DESCRIPTIONS, title, request.format(title), "", "", [], [], False, [], history)


def decided(answer: Labelled, article: Article, verifier: VerifierLoader) -> list[Labelled]:
    """Return the sentences that the article bears out or contradicts, each with its label."""
    # Under a foreign request, English sentences could go to the weaker verifier.
    asked = converse(_REQUESTS[0].format(article.title), [f"# {article.title}\n\n{article.text}"])
    judge = verifier.judge(find_evidence(asked, None), None)
    assert judge
    return [
        (replace(example, wrong=wrong), readings)
        for example, readings in by_sentence(*answer)
        if (wrong := _is_wrong(example.text.strip(), judge)) is not None
    ]


def _is_wrong(text: str, judge: SupportJudge) -> bool | None:
    """Return None where the article doesn't say, or the verifier is unsure."""
    for verifier, query in judge.prepare([Sentence(text, 0, len(text), 0.0, False)]).claims:
        (ruling,) = verifier.examine([query])
        margin = _FOREIGN_MARGIN if query.claim.is_foreign else _MARGIN
        if ruling.contradiction > 1 - margin:
            return True
        if ruling.if_right == SUPPORTED and judge.calibration.risk(ruling.odds) < margin:
            return False
    return None
