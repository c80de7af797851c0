"""SelfCheckGPT by BERTScore: a sentence's similarity to the closest sentence of each sample."""

from statistics import fmean

from torch import Tensor

from groundling.lab.benches.detectors.base import SentenceDetector
from groundling.lab.benches.detectors.selfcheck_ngram import tokens
from groundling.lab.benches.texts import Text
from groundling.support.models.embedding import Encoder
from groundling.text.sentences import sentence_spans

# The block that BERTScore's authors chose, and the F1 of unrelated sentences there.
_PUBLISHED = {"roberta-base": (10, 0.814463), "roberta-large": (17, 0.831226)}


class SelfCheckBertScore(SentenceDetector):
    samples = slow = True
    uses = "FacebookAI/roberta-base"

    def prepare(self) -> None:
        self._encoder = self.harness.helper(Encoder, name := str(self.uses))
        other = max(1, self._encoder.depth * 3 // 4), 0.0
        self._block, self._floor = _PUBLISHED.get(name.rpartition("/")[2], other)

    def score_sentences(self, text: Text, sentences: list[str]) -> list[float]:
        samples = list(map(_sentences, text.sample_texts()))
        texts = sorted({*sentences, *(each for sample in samples for each in sample)}, key=len)
        vectors = dict(zip(texts, self._encoder(texts, self._block), strict=True))
        nearest = (
            fmean(
                max(f1(vectors[sentence], vectors[each]) for each in sample) for sample in samples
            )
            for sentence in sentences
        )
        return [(1 - score) / (1 - self._floor) for score in nearest]


def _sentences(sample: str) -> list[str]:
    """Return the sample's sentences of over three tokens, or the sample if it has none."""
    sentences = (sample[start:end] for start, end in sentence_spans(sample))
    return [sentence for sentence in sentences if len(tokens(sentence)) > 3] or [sample]


def f1(first: Tensor, second: Tensor) -> float:
    """Return BERTScore's F1 for two sequences of unit vectors, [tokens, width].

    The start and end tokens can be matched, but aren't averaged over.
    """
    likeness = first @ second.T
    recall, precision = likeness[1:-1].amax(dim=1).mean(), likeness[:, 1:-1].amax(dim=0).mean()
    return float(2 * recall * precision / (recall + precision))
