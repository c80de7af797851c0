"""SelfCheckGPT by question answering: do the samples answer a sentence's questions as it does?"""

from collections import Counter
from statistics import fmean

from groundling.errors import InputError
from groundling.lab.benches.cache import key_of
from groundling.lab.benches.detectors.base import SentenceDetector
from groundling.lab.benches.detectors.questioning import AnswerExtractor, QuestionGenerator
from groundling.lab.benches.texts import Text
from groundling.text.words import fold

_QUESTIONS = 5
_ODDS = 4  # that a sample which differs is right to, for the paper's beta of 0.8
_SAME = 0.5  # the overlap of words, as F1, from which two answers agree


class SelfCheckQa(SentenceDetector):
    samples = slow = probability = True
    uses = "google/flan-t5-base,distilbert/distilbert-base-cased-distilled-squad"

    def prepare(self) -> None:
        if len(names := str(self.uses).split(",")) != 2:
            raise InputError(f"{self.kind} takes two models: {self.kind}=ASKER,EXTRACTOR.")
        self._ask = self.harness.helper(QuestionGenerator, names[0])
        self._extract = self.harness.helper(AnswerExtractor, names[1])

    def score_sentences(self, text: Text, sentences: list[str]) -> list[float]:
        texts, scores = [text.answer, *text.sample_texts()], []
        for sentence in sentences:
            seed = int(key_of(self.harness.options.seed, sentence)[:8], 16)
            questions = Counter(self._ask(sentence, _QUESTIONS, seed))
            found = [inconsistency(self._extract([(q, t) for t in texts])) for q in questions]
            scores.append(fmean(found, list(questions.values())))
        return scores


def inconsistency(answers: list[tuple[str, float]]) -> float:
    """Return the probability that the first answer is wrong, given the samples' answers after it.

    Each answer comes with its confidence.
    """
    (own, _), *others = answers
    lead = sum(weight if _agree(own, other) else -weight for other, weight in others)
    return 1 / (1 + _ODDS**lead)


def _agree(first: str, second: str) -> bool:
    one, other = (Counter(fold(text).split()) for text in (first, second))
    return 2 * (one & other).total() >= _SAME * (one.total() + other.total())
