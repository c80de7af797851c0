"""Examples that need no labels: a claim with its evidence kept, removed or changed.

The claim is a logged sentence that plainly repeats a passage, or a passage in a model's words. It
is never the passage itself: that teaches the verifier to flag every paraphrase.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from random import Random

from groundling.answer import CONTRADICTED, SUPPORTED, USER
from groundling.errors import InputError
from groundling.files.runs import Run
from groundling.lab.facts.writers import ChatModel, ChatPrompt
from groundling.lab.tuning.example import WRONG, ClaimExample, claims_of, is_foreign
from groundling.lab.tuning.material import Logged, group_of
from groundling.lab.tuning.trials import MADE
from groundling.support.claims import Claim
from groundling.support.evidence import sources_of
from groundling.support.index import EvidenceIndex, EvidenceSource, terms
from groundling.support.language import Language, language_of
from groundling.support.numerals import find_numerals
from groundling.text.sentences import sentence_spans
from groundling.text.words import fold

_QUESTION = "What do the documents say?"
_REWRITE = (
    "Say this in one sentence, in other words and in the same language, as an assistant would "
    "tell a user. Keep its facts, and add none."
)
_FEWEST_TERMS, _OF_A_DOCUMENT, _REPLY_TOKENS = 3, 6, 60
_REPEATS, _HINTS = 0.6, 0.5  # shares of a claim's terms that a passage holds
_KEPT = frozenset([SUPPORTED])


def from_logs(answers: Iterable[Logged]) -> Iterator[ClaimExample]:
    """Yield the sentences that have most of their words, and all their numbers, in one passage."""
    for each in answers:
        if not each.conversation.is_grounded:
            continue
        index = EvidenceIndex(sources := tuple(sources_of(each.conversation)))
        foreign = is_foreign(each.conversation, each.text)
        for _, claim, _ in claims_of(each.conversation, each.text):
            if len(terms(claim.text)) < _FEWEST_TERMS:
                continue
            shares = [_share(claim, passage.text) for passage in index.passages]
            passage, source = index.passages[at := shares.index(max(shares))], index.sources[at]
            is_new = _numbers(claim.text) - _numbers(passage.text)
            if shares[at] >= _REPEATS and not is_new and source.origin != USER:
                claim = claim._replace(is_foreign=foreign)
                deciding = [(source.number, passage.start, passage.end)]
                yield ClaimExample(sources, claim, _KEPT, (), deciding, each.group, MADE)


def from_documents(documents: Iterable[str], draw: Random) -> Iterator[ClaimExample]:
    """Yield a few passages of each document, to be reworded. Those with numbers come first."""
    for text in documents:
        sources = EvidenceSource(0, text), EvidenceSource(1, _QUESTION, USER)
        passages = EvidenceIndex(sources[:1]).passages
        telling = [p for p in passages if not p.is_heading and len(terms(p.text)) >= _FEWEST_TERMS]
        draw.shuffle(telling)
        foreign = language_of(text) != Language.ENGLISH
        for each in sorted(telling, key=lambda p: not _numbers(p.text))[:_OF_A_DOCUMENT]:
            claim = Claim(each.text, _QUESTION, _QUESTION, is_foreign=foreign)
            deciding = [(0, each.start, each.end)]
            yield ClaimExample(sources, claim, _KEPT, (), deciding, group_of([text]), MADE)


def reworded(seeds: Sequence[ClaimExample], writer: ChatModel, run: Run) -> list[str | None]:
    """Return each claim in the writer's words; None where it copied, strayed or failed."""
    prompts = [
        ChatPrompt("a passage", _REWRITE, each.claim.text, "", lambda s: len(sentence_spans(s)) > 1)
        for each in seeds
    ]
    replies, found = writer.write(prompts, _REPLY_TOKENS, run), list[str | None]()
    if not any(isinstance(each, str) for each in replies):
        raise InputError(f"{writer.name} reworded no passage. {replies[0]}")
    for seed, reply in zip(seeds, replies, strict=True):
        spans = sentence_spans(reply) if isinstance(reply, str) else []
        text = str(reply)[slice(*spans[0])] if spans else ""
        is_kept = terms(text) & terms(seed.claim.text) and fold(text) not in fold(seed.claim.text)
        found.append(text if is_kept and _numbers(text) <= _numbers(seed.claim.text) else None)
    return found


def with_twin(seed: ClaimExample, draw: Random) -> list[ClaimExample]:
    """Return the seed, and the same claim with its passage changed or else removed."""
    ((number, start, end),) = seed.deciding
    text = next(each.text for each in seed.sources if each.number == number)
    places = seed.deciding_places
    others = (each.text for at, each in enumerate(seed.index.passages) if at not in places)
    if any(_share(seed.claim, each) >= _HINTS for each in others):
        return []  # the claim would still hold, perhaps
    claimed = {each.value: (each.start, each.end) for each in find_numerals(seed.claim.text)}
    stated = (each for each in find_numerals(text[start:end]) if text[start + each.start].isdigit())
    shared = [each for each in stated if each.value in claimed]
    twin, edit = replace(seed, allowed=WRONG, deciding=()), (start, end, "")
    if shared and draw.random() < 0.7:
        found = draw.choice(shared)
        at = start + found.start
        edit = at, at + 1, draw.choice([digit for digit in "123456789" if digit != text[at]])
        twin = replace(seed, allowed=frozenset([CONTRADICTED]), blamed=[claimed[found.value]])
    changed = text[: edit[0]] + edit[2] + text[edit[1] :]
    sources = (
        each._replace(text=changed) if each.number == number else each for each in seed.sources
    )
    return [seed, replace(twin, sources=tuple(sources))]


def _numbers(text: str) -> set[object]:
    return {each.value for each in find_numerals(text)}


def _share(claim: Claim, passage: str) -> float:
    return len((wanted := terms(claim.text)) & terms(passage)) / len(wanted)
