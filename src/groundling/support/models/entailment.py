"""Ask a natural-language-inference model whether one text entails another."""

from collections.abc import Sequence

import torch
from torch import Tensor

from groundling.engines.hub import explained, load_config, load_pretrained
from groundling.engines.loading import pick_device
from groundling.errors import InputError, ModelError

_BATCH = 8
_MULTILINGUAL = 200_000  # entries of a vocabulary
_MARGIN = 8  # tokens; a window's text may come to a few more once it is cut out

Pairs = Sequence[tuple[str, str]]  # premise and hypothesis


def is_entailment_model(name: str) -> bool:
    return _class_of(name, "entail") is not None


def require_entailment_model(name: str) -> int:
    """Return the index of the model's class for entailment, or raise `ModelError`."""
    if (entails := _class_of(name, "entail")) is None:
        labels = ", ".join(list(load_config(name).id2label.values())[:4])
        raise ModelError(f"{name} has no class for entailment, only: {labels}. Name an NLI model.")
    return entails


def _class_of(name: str, prefix: str) -> int | None:
    with explained(name):
        labels = load_config(name).id2label or {}
    return next((int(i) for i, text in labels.items() if text.lower().startswith(prefix)), None)


class Entailment:
    """An NLI model. Except in `__call__`, a pair that is too long is truncated."""

    def __init__(self, name: str, device: str) -> None:
        entails = require_entailment_model(name)
        with explained(name):
            model, self._tokenizer = load_pretrained("AutoModelForSequenceClassification", name)
        self._model, self._entails = model.to(pick_device(device)), entails
        opposite = _class_of(name, "contra")  # a model of two classes may have none
        self.is_multilingual = len(self._tokenizer) > _MULTILINGUAL
        self._contradicts = int(not entails) if opposite is None else opposite
        self._longest: int = min(
            self._tokenizer.model_max_length, getattr(model.config, "max_position_embeddings", 512)
        )

    def __call__(self, pairs: Pairs) -> list[bool | None]:
        """Return whether each premise entails its hypothesis; None for a pair that is too long."""
        fitting = [pair for pair in pairs if self._length(*pair) <= self._longest]
        verdicts = dict(zip(fitting, self.entails(fitting), strict=True))
        return [verdicts.get(pair) for pair in pairs]

    def entails(self, pairs: Pairs) -> list[bool]:
        """Return whether entailment is the likeliest class of each pair."""
        return (self._logits(pairs).argmax(dim=-1) == self._entails).tolist()

    def support(self, pairs: Pairs) -> Tensor:
        """Return each pair's probability of entailment."""
        return self._logits(pairs).softmax(dim=-1)[:, self._entails]

    def contradiction(self, pairs: Pairs) -> Tensor:
        """Return each pair's probability of contradiction, leaving out the neutral class."""
        logits = self._logits(pairs)
        return (logits[:, self._contradicts] - logits[:, self._entails]).sigmoid()

    def classes(self, pairs: Pairs) -> Tensor:
        """Return each pair's probabilities of entailment and of contradiction, [pairs, 2].

        A model of two classes can't tell a contradiction, so that gets a third of the rest.
        """
        p = self._logits(pairs).double().softmax(dim=-1)
        return p[:, [self._entails, self._contradicts]] / torch.tensor(
            [1, 3 if p.shape[1] == 2 else 1]
        )

    def windows(self, premise: str, hypothesis: str) -> list[str]:
        """Split the premise into parts that fit beside the hypothesis and overlap by a fifth."""
        size = self._longest - self._length(".", hypothesis) - _MARGIN
        if size < self._longest // 4:
            raise InputError("A sentence is too long for the entailment model.")
        offsets = self._tokenizer(
            premise,
            add_special_tokens=False,
            split_special_tokens=True,
            return_offsets_mapping=True,
            verbose=False,
        ).offset_mapping
        starts = range(0, max(1, len(offsets) - size // 5), size - size // 5)
        return [premise[offsets[s][0] : offsets[s : s + size][-1][1]] for s in starts]

    def _length(self, premise: str, hypothesis: str) -> int:
        encoded = self._tokenizer(premise, hypothesis, split_special_tokens=True, verbose=False)
        return len(encoded.input_ids)

    @torch.no_grad()
    def _logits(self, pairs: Pairs) -> Tensor:
        distinct = sorted(set(pairs), key=lambda pair: (len(pair[0]) + len(pair[1]), pair))
        found = [torch.empty(0, self._model.config.num_labels)]
        for start in range(0, len(distinct), _BATCH):
            inputs = self._tokenizer(
                *map(list, zip(*distinct[start : start + _BATCH], strict=True)),
                padding=True,
                truncation=True,
                max_length=self._longest,
                split_special_tokens=True,
                return_tensors="pt",
            )
            found.append(self._model(**inputs.to(self._model.device)).logits.float().cpu())
        places = {pair: place for place, pair in enumerate(distinct)}
        return torch.cat(found)[[places[pair] for pair in pairs]]
