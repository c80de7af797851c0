"""One model that writes questions, and one that finds their answers in a text."""

from collections.abc import Sequence

import torch

from groundling.engines.hub import explained, load_pretrained
from groundling.engines.loading import pick_device

_BATCH = 16
_QUESTION_TOKENS, _ANSWER_TOKENS = 32, 15


class QuestionGenerator:
    """Generates questions with an instruction-tuned encoder-decoder, such as Flan-T5."""

    def __init__(self, name: str, device: str) -> None:
        with explained(name):
            model, self._tokenizer = load_pretrained("AutoModelForSeq2SeqLM", name)
        self._model = model.to(pick_device(device))

    def __call__(self, sentence: str, count: int, seed: int) -> list[str]:
        inputs = self._tokenizer(
            f"Generate a question that this sentence answers: {sentence}",
            truncation=True,
            split_special_tokens=True,
            return_tensors="pt",
        ).to(self._model.device)
        with torch.random.fork_rng():
            torch.manual_seed(seed)
            written = self._model.generate(
                **inputs,
                do_sample=True,
                num_return_sequences=count,
                max_new_tokens=_QUESTION_TOKENS,
            )
        return self._tokenizer.batch_decode(written, skip_special_tokens=True)


class AnswerExtractor:
    """Extracts answer spans with a SQuAD-style model."""

    def __init__(self, name: str, device: str) -> None:
        with explained(name):
            model, self._tokenizer = load_pretrained("AutoModelForQuestionAnswering", name)
        self._model = model.to(pick_device(device))

    def __call__(self, pairs: Sequence[tuple[str, str]]) -> list[tuple[str, float]]:
        """Return the likeliest answer and its probability for each (question, text) pair."""
        batches = (pairs[start : start + _BATCH] for start in range(0, len(pairs), _BATCH))
        return [found for batch in batches for found in self._extract(batch)]

    @torch.no_grad()
    def _extract(self, pairs: Sequence[tuple[str, str]]) -> list[tuple[str, float]]:
        questions, texts = map(list, zip(*pairs, strict=True))
        encoded = self._tokenizer(
            questions,
            texts,
            padding=True,
            truncation=True,
            split_special_tokens=True,
            return_tensors="pt",
        )
        output, found = self._model(**encoded.to(self._model.device)), []
        for row, text in enumerate(texts):
            places = [i for i, part in enumerate(encoded.sequence_ids(row)) if part == 1]
            if not places:
                found.append(("", 0.0))
                continue
            starts = output.start_logits[row, places].float().softmax(dim=0)
            ends = output.end_logits[row, places].float().softmax(dim=0)
            spans = torch.outer(starts, ends).triu().tril(_ANSWER_TOKENS - 1)
            first, last = (
                encoded.token_to_chars(row, places[index])
                for index in divmod(int(spans.argmax()), len(places))
            )
            found.append((text[first.start : last.end], float(spans.max())))
        return found
