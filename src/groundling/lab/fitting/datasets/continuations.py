"""MIND's labels: cut an article before an entity, and see whether the model writes it."""

import re
from collections.abc import Sequence

from groundling.engines.base import Engine
from groundling.engines.readings import Layer, Readings
from groundling.lab.fitting.datasets.drafts import DraftAnswer, write_drafts
from groundling.lab.fitting.datasets.entities import Cut
from groundling.lab.fitting.datasets.examples import Example, Labelled, encode_opening

MAX_TOKENS = 24
# A sentence is known to have ended only a word later, so decode that far past the tokens read.
_LOOKAHEAD = 2


def request(title: str) -> str:
    """Return the prompt for a chat model, whose reply is then prefilled with the article."""
    return f"Tell me something about {title}." if title else "Tell me something."


def judge(text: str, entity: str) -> bool | None:
    """Return False if the text opens with the entity, True if it lacks it, and otherwise None."""
    found = re.search(rf"(?<!\w){re.escape(entity)}(?!\w|[.,]\d)", text, re.IGNORECASE)
    if found is None:
        return True if text.strip() else None
    return None if text[: found.start()].strip() else False


def is_settled(draft: DraftAnswer, entity: str, window: int | None) -> bool:
    """Return whether more tokens can change neither the label nor the first `window` tokens."""
    if window is None or len(draft.pieces) < window + _LOOKAHEAD:
        return False
    text = draft.text
    return judge(text, entity) is not True and judge(text[:-2], entity) is not True


def label_continuations(
    model: Engine, cuts: Sequence[Cut], layers: Sequence[Layer], window: int | None
) -> list[Labelled]:
    """Continue each cut, and keep the first `window` tokens of those that can be labelled.

    A right continuation is known early and a wrong one only at the sentence's end. Both are read
    by the same rule, so where decoding stopped says nothing about the label.
    """
    prompts = [request(cut.passage.title) for cut in cuts]
    drafts = [
        DraftAnswer(encode_opening(model.tokenizer, prompt, cut.lead), cut.lead)
        for prompt, cut in zip(prompts, cuts, strict=True)
    ]
    write_drafts(
        model, drafts, layers, MAX_TOKENS, lambda i: is_settled(drafts[i], cuts[i].entity, window)
    )
    labelled = []
    for cut, prompt, draft in zip(cuts, prompts, drafts, strict=True):
        if (wrong := judge(draft.text, cut.entity)) is not None:
            example = Example(
                source="continuations",
                group=cut.passage.group,
                prompt=prompt,
                lead=cut.lead,
                text=draft.text,
                pieces=draft.pieces[:window],
                truth=[cut.entity],
                wrong=wrong,
            )
            labelled.append((example, Readings.join(draft.steps[:window])))
    return labelled
