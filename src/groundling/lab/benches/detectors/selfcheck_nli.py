"""SelfCheckGPT by NLI: how much the samples contradict a sentence."""

from groundling.lab.benches.detectors.base import SentenceDetector
from groundling.lab.benches.detectors.nli import UsesEntailment
from groundling.lab.benches.texts import Text


class SelfCheckNli(UsesEntailment, SentenceDetector):
    samples = probability = True

    def score_sentences(self, text: Text, sentences: list[str]) -> list[float]:
        samples = text.sample_texts()
        # The sentence comes first, as in the authors' package.
        pairs = [(sentence, sample) for sentence in sentences for sample in samples]
        return self.nli.contradiction(pairs).view(len(sentences), -1).mean(dim=1).tolist()
