"""Score a sentence by how little the best-matching window of the context entails it."""

from groundling.lab.benches.detectors.base import SentenceDetector
from groundling.lab.benches.detectors.nli import UsesEntailment
from groundling.lab.benches.texts import Text


class ContextEntailment(UsesEntailment, SentenceDetector):
    context = probability = True

    def score_sentences(self, text: Text, sentences: list[str]) -> list[float]:
        context, scores = "\n\n".join(text.documents), []
        for sentence in sentences:
            pairs = [(window, sentence) for window in self.nli.windows(context, sentence)]
            scores.append(1 - float(self.nli.support(pairs).max()))
        return scores

    def pool(self, scores: list[float]) -> float:
        return max(scores)
