"""Find names in text with a token-classification model."""

from collections.abc import Sequence

import torch

from groundling.engines.hub import explained, load_pretrained

_BATCH = 8

Names = dict[tuple[int, int], str]  # each span's type, such as PER


class NameTagger:
    """Finds names with any hub model that tags words as B-, I- or O."""

    def __init__(self, name: str, device: torch.device | str) -> None:
        with explained(name):
            model, self._tokenizer = load_pretrained("AutoModelForTokenClassification", name)
        self._model = model.to(device)

    def __call__(self, sentences: Sequence[str]) -> list[list[tuple[int, int]]]:
        """Return the character spans of the names in each sentence."""
        return [list(names) for names in self.typed(sentences)]

    def typed(self, sentences: Sequence[str]) -> list[Names]:
        order = sorted(range(len(sentences)), key=lambda index: len(sentences[index]))
        spans: dict[int, Names] = {}
        for start in range(0, len(order), _BATCH):
            batch = order[start : start + _BATCH]
            spans.update(zip(batch, self._tag([sentences[i] for i in batch]), strict=True))
        return [spans[index] for index in range(len(sentences))]

    @torch.no_grad()
    def _tag(self, sentences: list[str]) -> list[Names]:
        encoded = self._tokenizer(sentences, padding=True, truncation=True, return_tensors="pt")
        tags = self._model(**encoded.to(self._model.device)).logits.argmax(dim=-1).tolist()
        found = []
        for row, row_tags in enumerate(tags):
            spans: Names = {}
            inside = False
            for word in dict.fromkeys(w for w in encoded.word_ids(row) if w is not None):
                # A word takes its first token's tag, so that no name begins in mid-word.
                tag = self._model.config.id2label[row_tags[encoded.word_to_tokens(row, word).start]]
                start, end = encoded.word_to_chars(row, word)
                if inside and tag.startswith("I-"):
                    (first, _), kind = spans.popitem()
                    spans[first, end] = kind
                elif inside := tag != "O":
                    spans[start, end] = tag.split("-", 1)[-1]
            found.append(spans)
        return found
