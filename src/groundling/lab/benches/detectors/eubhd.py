"""EUBHD (Zhang et al.): keyword uncertainty, weighted by rarity and propagated by attention."""

from dataclasses import replace
from functools import cached_property, reduce
from statistics import fmean

import torch
from torch import Tensor

from groundling import defaults
from groundling.lab.benches.detectors.base import Detector, Values
from groundling.lab.benches.harness import Harness
from groundling.lab.benches.items import Span, overlaps
from groundling.lab.benches.texts import Text, encode
from groundling.lab.data.wikipedia import load_wikipedia
from groundling.lab.fitting.datasets.entities import DATE_OR_NUMBER
from groundling.lab.fitting.tagger import Names, NameTagger
from groundling.text.words import word_spans

_MIN_PROBABILITY, _DECAY = 0.01, 0.9  # the paper's rho and gamma
_INSTRUCTION = "In your reply, a tag such as <PERSON> gives the type of the words that follow it."
_TYPES = {"PER": "PERSON", "LOC": "LOCATION"}


class Eubhd(Detector):
    slow, uses = True, defaults.TAGGER

    def __init__(self, harness: Harness, name: str, argument: str | None) -> None:
        super().__init__(harness, name, argument)
        self.require_attention()  # in a pass of its own, over the tagged text

    def prepare(self) -> None:
        self._tagger = self.harness.helper(NameTagger, str(self.uses))
        self._counts = self._documents

    def score(self, text: Text) -> Values:
        tagged, words = _with_tags(text.answer, self._keywords(text))
        case = text.item.case
        system = f"{case.system}\n\n{_INSTRUCTION}" if case.system else _INSTRUCTION
        item = replace(text.item, case=replace(case, text=tagged, system=system))
        if not words:
            return [0.0] * len(text.spans)
        read, peaks = encode(self.harness.model, item), list[Tensor]()

        def attend(weights: Tensor) -> None:
            peaks[:] = [reduce(torch.maximum, peaks, weights[:, 1:, -len(read.ids) :].amax(dim=0))]

        _, logits = self.harness.inspector.read(read.prompt, read.ids, [], attend)
        places = {word: read.tokens(span) for word, span in words.items()}
        keys = sorted({index for at in places.values() for index in range(at.start, at.stop)})
        logits, ids = logits[keys].float().cpu(), torch.tensor(read.ids)[keys]
        uncertainty = torch.zeros(len(read.ids))
        own = token_uncertainty(logits, ids, self._rarity(logits.shape[1]))
        uncertainty[keys] = propagate(own, peaks[0].cpu()[keys][:, keys])
        scores = {word: float(uncertainty[at].mean()) for word, at in places.items()}
        return [
            fmean([score for word, score in scores.items() if overlaps(word, span)] or [0])
            for span in text.spans
        ]

    def _keywords(self, text: Text) -> Names:
        sentences = text.item.sentences
        found = self._tagger.typed([text.answer[start:end] for start, end in sentences])
        names = {
            (offset + start, offset + end): _TYPES.get(kind, kind)
            for (offset, _), each in zip(sentences, found, strict=True)
            for (start, end), kind in each.items()
        }
        for number in DATE_OR_NUMBER.finditer(text.answer):
            if not any(overlaps(number.span(), name) for name in names):
                is_date = number[0][-4:].isdigit() or any(map(str.isupper, number[0]))
                names[number.span()] = "DATE" if is_date else "NUMBER"
        return names

    @cached_property
    def _documents(self) -> tuple[int, Tensor]:
        """The number of Wikipedia articles, and each token's document frequency among them."""
        encode_text = self.harness.model.tokenizer.encode
        held = [torch.tensor(encode_text(article.text)).unique() for article in load_wikipedia()]
        return len(held), torch.cat(held).bincount()

    def _rarity(self, vocabulary: int) -> Tensor:
        total, counts = self._counts
        counts = torch.nn.functional.pad(counts, (0, vocabulary - len(counts)))
        return (total / (counts + 1)).log().clamp(min=1e-6)


def _with_tags(answer: str, names: Names) -> tuple[str, dict[Span, Span]]:
    """Return the answer with a type tag before each name, and each name word's new span."""
    tagged, done, words = "", 0, dict[Span, Span]()
    for (start, end), kind in sorted(names.items()):
        tagged += f"{answer[done:start]}<{kind}> "
        done, shift = start, len(tagged) - start
        words |= {(a, b): (a + shift, b + shift) for a, b in word_spans(answer, start, end)}
    return tagged + answer[done:], words


def token_uncertainty(logits: Tensor, ids: Tensor, rarity: Tensor) -> Tensor:
    """Return each token's surprisal plus its perplexity, with probabilities weighted by rarity.

    logits [tokens, vocabulary], ids [tokens], rarity [vocabulary] -> [tokens]
    """
    log_p, rows = logits.log_softmax(dim=-1), torch.arange(len(ids))
    kept = log_p.exp() >= _MIN_PROBABILITY
    kept[rows, ids] = True
    log_q = (log_p + rarity.log()).masked_fill(~kept, -torch.inf).log_softmax(dim=-1)
    return -log_q[rows, ids] + torch.special.entr(log_q.exp()).sum(dim=-1).exp()


def propagate(uncertainty: Tensor, attention: Tensor) -> Tensor:
    """Add to each keyword token the attention-weighted uncertainty of those before it.

    uncertainty [tokens], attention [tokens, tokens] -> [tokens]
    """
    uncertainty = uncertainty.clone()
    for index in range(1, len(uncertainty)):
        weights = attention[index, :index]
        uncertainty[index] += (
            _DECAY * weights @ uncertainty[:index] / weights.sum().clamp(min=1e-12)
        )
    return uncertainty
