"""Find the context sentences that each sentence of an answer relied on.

Taking one sentence out misses a fact that is stated twice, so everything else is taken out: a
sentence's gain is how much likelier the answer's claims are with it alone than with no context.
Such prompts are short, so all of them together cost a few passes over the whole.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

import torch
from torch import Tensor

from groundling.answer import Answer, Evidence
from groundling.conversation import Conversation
from groundling.engines.base import Engine
from groundling.engines.readings import require_finite
from groundling.text.sentences import sentence_spans
from groundling.text.words import Sources, Words, fold, token_words
from groundling.writers.replay import surprisals

Kept = tuple[Evidence, ...]

_ONE_BY_ONE = 12  # with more sentences than this, runs of them are tried first
_RUNS_KEPT, _MOST = 3, 3  # runs looked into, and pieces of evidence, for each answer sentence
# In nats. Where the model knew a fact already nothing gains, so holding its words counts too.
_FOR_THE_WORDS = 1.0
_LEAST, _OF_THE_SURPRISAL = 0.6, 0.15  # what a gain must reach
# A sentence without the claim's words may be a paraphrase, but more often only sets the topic.
_FEW_WORDS, _UNLIKE_LEAST, _UNLIKE_OF_THE_SURPRISAL = 0.05, 3.0, 0.5
# An answer often copies more from an aside than from the sentence that answers the question.
_FOR_THE_QUESTION, _OF_THE_BEST = 0.75, 0.5


def with_evidence(model: Engine, conversation: Conversation, answer: Answer) -> Answer:
    """The answer with each sentence's evidence, the strongest first."""
    spans = [
        Evidence(document, *span)
        for document, text in enumerate(conversation.documents)
        for span in sentence_spans(text)
    ]
    found: list[Kept] = [()] * len(answer.sentences)
    if spans and answer.sentences:
        found = _search(_Ablations(model, conversation, answer), spans)
    numbers = conversation.numbers
    sentences = [
        replace(sentence, evidence=tuple(replace(s, document=numbers[s.document]) for s in kept))
        for sentence, kept in zip(answer.sentences, found, strict=True)
    ]
    return replace(answer, sentences=tuple(sentences))


class _Ablations:
    def __init__(self, model: Engine, conversation: Conversation, answer: Answer) -> None:
        self._model, self._conversation = model, conversation
        self._ids, pieces = model.tokenizer.encode_answer(answer.text)
        prompt = model.tokenizer.decode(model.tokenizer.encode_prompt(conversation).ids)
        sources, self._words = Sources(conversation.documents, prompt), token_words(pieces)
        claims = torch.tensor([word.claim(sources) if word else 0.0 for word in self._words])
        ends = torch.tensor(list(accumulate(map(len, pieces))))
        weights = claims * torch.stack(
            [(ends > s.start) & (ends <= s.end) for s in answer.sentences]
        )
        self._weights = weights / weights.amax(dim=1, keepdim=True).clamp(min=1e-6)

    def cost(self, choices: Sequence[Kept]) -> Tensor:
        """How poorly each choice of spans explains each answer sentence: [choices, sentences]"""
        return self._surprisal(choices) - _FOR_THE_WORDS * self.shared(choices)

    def shared(self, choices: Sequence[Kept]) -> Tensor:
        """The share of each answer sentence's claims whose words a choice holds."""
        held = torch.tensor(list(map(self._held, choices))) @ self._weights.T
        return held / self._weights.sum(dim=1).clamp(min=1e-6)

    def relevance(self, choices: Sequence[Kept]) -> Tensor:
        """The share of the last user message's words that each choice holds: [choices]"""
        words = Words()
        words.push(self._conversation.question.lower())
        stems = {word.stem for word in words.words if not word.is_function_word}
        counts = [sum(stem in text for stem in stems) for text in map(self._folded, choices)]
        return torch.tensor(counts) / max(1, len(stems))

    def _held(self, kept: Kept) -> list[float]:
        text = self._folded(kept)
        return [float(bool(word and word.stem in text)) for word in self._words]

    def _folded(self, kept: Kept) -> str:
        documents = self._conversation.documents
        return fold(" ".join(documents[span.document][span.start : span.end] for span in kept))

    def _surprisal(self, choices: Sequence[Kept]) -> Tensor:
        # The thinking is left out, since it would repeat what was taken away.
        tokenizer, window = self._model.tokenizer, self._model.window or math.inf
        prompts = [
            tokenizer.encode_prompt(self._conversation.keeping(c), think=False) for c in choices
        ]
        # Tokenised afresh, an answer that filled the window may no longer fit.
        room = int(min(len(self._ids), window - max(len(prompt.ids) for prompt in prompts)))
        found = surprisals(self._model, [(prompt.ids, self._ids[:room]) for prompt in prompts])
        require_finite(*found)
        return torch.stack(found) @ self._weights[:, :room].T


def _search(ablations: _Ablations, spans: list[Evidence]) -> list[Kept]:
    if len(spans) > _ONE_BY_ONE:
        size = math.ceil(math.sqrt(len(spans) / _RUNS_KEPT))
        runs = [tuple(spans[start : start + size]) for start in range(0, len(spans), size)]
        best = ablations.cost(runs).topk(_RUNS_KEPT, dim=0, largest=False).indices
        spans = [span for index in best.unique().tolist() for span in runs[index]]
    alone = [(span,) for span in spans]
    costs = ablations.cost([(), *alone])
    gains = costs[0] - costs[1:]
    unlike = ablations.shared(alone) < _FEW_WORDS
    needed = torch.where(
        unlike,
        _UNLIKE_LEAST + _UNLIKE_OF_THE_SURPRISAL * costs[0],
        _LEAST + _OF_THE_SURPRISAL * costs[0],
    )
    scores = gains / gains.amax(dim=0) + _FOR_THE_QUESTION * ablations.relevance(alone)[:, None]
    scores[gains < needed] = 0
    kept = scores > _OF_THE_BEST * scores.amax(dim=0)
    ranks = scores.argsort(dim=0, descending=True, stable=True)[:_MOST]
    return [
        tuple(spans[index] for index in ranked if kept[index, sentence])
        for sentence, ranked in enumerate(ranks.T.tolist())
    ]
