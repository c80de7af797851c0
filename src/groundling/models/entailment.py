"""Ask a natural-language-inference model whether one text entails another."""

from collections.abc import Sequence

import torch
from transformers import AutoModelForSequenceClassification

from groundling.models.loading import explained, load_config, load_pretrained, pick_device

_BATCH = 8


def entailment_label(name: str) -> int | None:
    """Which of the model's classes means entailment? None if it is another kind of model."""
    with explained(name):
        labels = load_config(name).id2label or {}
    return next((int(i) for i, text in labels.items() if text.lower().startswith("entail")), None)


class Entailment:
    def __init__(self, name: str, label: int, device: str) -> None:
        with explained(name):
            model, self._tokenizer = load_pretrained(AutoModelForSequenceClassification, name)
        self._model, self._label = model.to(pick_device(device)), label

    @torch.no_grad()
    def __call__(self, pairs: Sequence[tuple[str, str]]) -> list[bool | None]:
        """Does each premise entail its hypothesis? None where they are too long to read."""
        longest = min(
            self._tokenizer.model_max_length,
            getattr(self._model.config, "max_position_embeddings", 512),
        )
        fitting = [p for p in pairs if len(self._tokenizer(*p, verbose=False).input_ids) <= longest]
        verdicts: dict[tuple[str, str], bool] = {}
        for start in range(0, len(fitting), _BATCH):
            batch = fitting[start : start + _BATCH]
            premises, hypotheses = map(list, zip(*batch, strict=True))
            inputs = self._tokenizer(
                premises, hypotheses, padding=True, split_special_tokens=True, return_tensors="pt"
            )
            classes = self._model(**inputs.to(self._model.device)).logits.argmax(dim=-1)
            verdicts |= dict(zip(batch, (classes == self._label).tolist(), strict=True))
        return [verdicts.get(pair) for pair in pairs]
