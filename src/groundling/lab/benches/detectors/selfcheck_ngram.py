"""SelfCheckGPT (Manakul et al.) by unigrams: how rare a sentence's words are among the samples."""

import math
import re
from collections import Counter
from statistics import fmean

from groundling.lab.benches.detectors.base import SentenceDetector
from groundling.lab.benches.texts import Text

# Words, numbers and signs, cut much as spaCy cuts them for the authors.
_TOKEN = re.compile(
    r"(?:[A-Z]\.)+|\b(?:Mr|Mrs|Ms|Dr|St|Jr|Inc|Co|Ltd)\.|\d+(?:[.,:]\d+)+"
    r"|\w+(?=n't\b)|n't\b|['’](?:s|re|ve|ll|d|m)\b|\w+|\S"
)


def tokens(text: str) -> list[str]:
    return [token.lower() for token in _TOKEN.findall(text)]


class SelfCheckNgram(SentenceDetector):
    samples = slow = True

    def score_sentences(self, text: Text, sentences: list[str]) -> list[float]:
        own = [text.answer[start:end] for start, end in text.item.sentences]
        counts = Counter(token for each in [*own, *text.sample_texts()] for token in tokens(each))
        pool, total = fmean if self.kind.endswith("mean") else max, counts.total()
        return [pool([math.log(total / counts[t]) for t in tokens(each)]) for each in sentences]
