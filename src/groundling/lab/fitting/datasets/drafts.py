"""Generate a sentence after each of many prompts."""

from collections.abc import Callable, Sequence

from groundling.engines.base import Engine
from groundling.engines.readings import Layer, Step
from groundling.text.sentences import SentenceSplitter
from groundling.writers.local.completion import Branch, continue_prompts


class DraftAnswer:
    """The text generated after a prompt, by default up to the end of one sentence.

    With a `script`, the model reads those tokens instead of writing.
    """

    def __init__(
        self,
        opening: list[int],
        lead: str,
        one_sentence: bool = True,
        script: Sequence[int] = (),
    ) -> None:
        self.opening, self._one_sentence, self.script = opening, one_sentence, script
        self.pieces: list[str] = []
        self.steps: list[Step] = []
        self.finished = False
        self.cut_off = False  # it ran out of tokens
        self._splitter = SentenceSplitter()
        self._splitter.feed(lead)
        self._lead = len(lead)

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    def push(self, piece: str) -> None:
        self.pieces.append(piece)
        self._cut(self._splitter.feed(piece))

    def close(self) -> None:
        """Finish the draft, dropping any start of a next sentence and trailing white space."""
        if not self.finished:
            self._cut(self._splitter.feed("", final=True))
        while self.pieces and not self.pieces[-1].strip():
            self.pieces.pop()

    def _cut(self, starts: list[int]) -> None:
        ends = [start - self._lead for start in starts if start > self._lead]
        if ends and self._one_sentence:
            while len(self.text.rstrip()) > ends[0]:
                self.pieces.pop()
            self.finished = True


def write_drafts(
    model: Engine,
    drafts: Sequence[DraftAnswer],
    layers: Sequence[Layer],
    max_tokens: int,
    is_enough: Callable[[int], bool] = lambda _: False,
    seeds: Sequence[str] = (),
) -> None:
    """Decode each draft to the end of its sentence, or until `is_enough(index)` is true.

    A draft with a seed is sampled. One that doesn't fit the model's window stays empty.
    """
    indices = [i for i, draft in enumerate(drafts) if model.fits(len(draft.opening) + max_tokens)]

    def is_done(branch: Branch) -> bool:
        draft = drafts[indices[branch.index]]
        if branch.steps:
            draft.push(branch.steps[-1].text)
        return draft.finished or is_enough(indices[branch.index])

    openings = [drafts[index].opening for index in indices]
    seeds = seeds and [seeds[index] for index in indices]
    scripts = [drafts[index].script for index in indices]
    wanted = openings, layers, max_tokens, is_done, seeds, scripts
    for branch in continue_prompts(model, *wanted, top=bool(layers)):
        draft = drafts[indices[branch.index]]
        draft.cut_off = not (draft.finished or branch.ended)
        draft.close()
        draft.steps = branch.steps[: len(draft.pieces)]
