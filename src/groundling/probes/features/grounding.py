"""Features that tell whether a word came from the context, and the contrast that labels them."""

import math

import numpy as np

from groundling.engines.readings import Step
from groundling.probes.features.claims import by_role
from groundling.probes.features.group import FeatureReader, Group, Values, Vector
from groundling.text.words import ECHO, Sources, Word, Words

HEAD, CONTRAST = "head", "contrast"  # the two ways of scoring
SIGNALS = 26
_RUNS = (2, 3, 5)  # lengths, in words, of the phrases that are looked up
_SLOPE = 1.2  # of the contrast's log-odds, for each nat of gain
# The gain at which a word is as likely from the context as not.
_ABSENT, _PRESENT = 3.5, 2.0
_AGREED = 0.5  # the same, for the log-odds of giving the word both with and without


def contrast(surprisal: float, without: float, in_context: bool) -> float:
    """Return the log-odds that a word came from the context, by its two surprisals.

    The gain is in the word's own log-odds, which still move where the model knew it already. If it
    is likely either way, they can't, and a word that the context holds counts as from there.
    """
    gain = _log_odds(surprisal) - _log_odds(without)
    if not in_context:
        return _SLOPE * (gain - _ABSENT)
    return _SLOPE * max(gain - _PRESENT, _log_odds(surprisal + without) - _AGREED)


def _log_odds(surprisal: float) -> float:
    return -surprisal - math.log(1.01 - math.exp(-surprisal))


class WordReader:
    """Computes each word's features as an answer arrives, in training and in live scoring."""

    def __init__(self, sources: Sources) -> None:
        self.sources, self._words = sources, Words()
        self._steps: list[Step] = []  # of the word being written
        self._surprisal = self._without = 0.0  # their sums
        self._recent = 0.5  # how many of the last claims the context holds
        self._word: Word | None = None

    @property
    def words(self) -> list[Word]:
        return self._words.words

    def push(self, step: Step) -> Word | None:
        """Read a token, and return its word, which the other methods then describe."""
        word = self._words.push(step.text)
        if word and word is not self._word:
            if self._word and self._word.claim(self.sources) > ECHO:
                self._recent += (self.sources.holds(self._word.stem) - self._recent) / 3
            self._word, self._steps = word, []
            self._surprisal = self._without = 0.0
        if word:
            self._steps.append(step)
            self._surprisal += step.surprisal
            self._without += step.without
        return word

    def contrast(self) -> float:
        word, surprisal, without = self.words[-1], self._surprisal, self._without
        if word.is_function_word:  # that the context holds `the` says nothing
            return _log_odds(surprisal) - _log_odds(without)
        return contrast(surprisal, without, self.sources.holds(word.stem))

    def vector(self, column: int) -> Vector:
        """Return the states before the word and after its last token so far, and the signals."""
        first, last = self._steps[0], self._steps[-1]
        states = first.states()[0].numpy()[column], last.states()[1].numpy()[column]
        return np.concatenate([*states, np.array(self._signals(), np.float32)])

    def _signals(self) -> list[float]:
        word, sources = self.words[-1], self.sources
        earlier = [each.folded for each in self.words[-max(_RUNS) :]]
        relevance = sources.relevance(f" {word.folded} ")
        begun = relevance is not None or sources.holds(f" {word.folded}")
        overlap = [
            begun,
            relevance is not None,
            relevance or 0.0,
            sources.holds(word.stem),
            *(
                begun and len(earlier) >= n and sources.holds(" " + " ".join(earlier[-n:]))
                for n in _RUNS
            ),
        ]
        surprisal = min(self._surprisal, 6.0)
        uncertainty = [surprisal, math.log(self._steps[0].entropy + 0.01)]
        claims = word.claim(sources) > ECHO
        kind = [claims, word.is_name_or_number, word.repeated, min(len(word.text), 8) / 8]
        values = [*by_role(overlap, True, claims), *by_role(uncertainty, True, begun)]
        values += [*kind, self._recent, kind[-1] if begun else 0.0]
        values += [word.is_function_word, begun and word.is_function_word]
        return values


class _WordFollower:
    """A `WordReader` as a feature group. A token outside any word gets no features."""

    def __init__(self, reader: FeatureReader, layer: int) -> None:
        self._words, self._column = WordReader(reader.sources), reader.layers.index(layer)

    def open_sentence(self) -> None:
        pass

    def read(self, step: Step) -> Values:
        return self._words.vector(self._column) if self._words.push(step) else ()


NAME, GROUP = "word-source@1", Group(_WordFollower, SIGNALS, states=2, layers=[None])
