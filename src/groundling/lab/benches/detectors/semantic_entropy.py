"""Semantic entropy (Farquhar et al.): how many different things the samples say.

It scores the prompt, so every span of an answer gets the same.
"""

import math
from collections import defaultdict

from groundling.lab.benches.detectors.base import Values
from groundling.lab.benches.detectors.nli import UsesEntailment
from groundling.lab.benches.texts import Text

_QUESTION = 600  # characters; a longer prompt would push the answers out of the model's window


class SemanticEntropy(UsesEntailment):
    samples = True

    def score(self, text: Text) -> Values:
        question = text.item.case.conversation().keeping([]).messages[-1]["content"][-_QUESTION:]
        samples = [sample for sample in text.samples if sample.text.strip()]
        meanings = defaultdict[str, float](float)  # by each cluster's first member
        for sample, said in zip(samples, text.sample_texts(), strict=True):
            weight = 1.0 if self.kind.endswith("discrete") else math.exp(sample.log_p)
            meanings[self._cluster(f"{question} {said}", list(meanings))] += weight
        shares = [weight / sum(meanings.values()) for weight in meanings.values()]
        return [sum(share * math.log(1 / share) for share in shares if share)] * len(text.spans)

    def _cluster(self, answer: str, firsts: list[str]) -> str:
        if answer in firsts:
            return answer
        entailed = self.nli.entails([(first, answer) for first in firsts])
        near = (first for first, entails in zip(firsts, entailed, strict=True) if entails)
        return next((first for first in near if self.nli.entails([(answer, first)])[0]), answer)
