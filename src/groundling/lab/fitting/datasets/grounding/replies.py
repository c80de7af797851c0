"""Let the model answer with a context, and measure each token's surprisal without it."""

from collections.abc import Sequence
from dataclasses import dataclass

from groundling.conversation import converse
from groundling.engines.base import Engine
from groundling.engines.readings import Layer, Readings, require_finite
from groundling.lab.fitting.datasets.drafts import DraftAnswer, write_drafts
from groundling.lab.fitting.datasets.examples import request_text
from groundling.writers.replay import surprisals


@dataclass(frozen=True)
class Task:
    group: str  # the article or relation; no group is in two splits
    style: str  # how the context bears on the request
    documents: list[str]
    prompt: list[int]
    bare: list[int]  # the prompt without its documents
    max_tokens: int
    one_sentence: bool = True


@dataclass(frozen=True)
class TaskReply:
    """The model's reply to a task. In a conflict, `span` is the object that it gave."""

    group: str
    style: str
    documents: list[str]
    prompt: str  # as the model read it
    pieces: list[str]
    without: list[float]  # each token's surprisal when the documents are left out
    span: tuple[int, int] | None = None
    from_context: bool | None = None

    @property
    def text(self) -> str:
        return "".join(self.pieces)


Answered = tuple[TaskReply, Readings]


def ask(model: Engine, request: str, documents: list[str]) -> tuple[list[int], list[int]]:
    """Encode a request as `Monitor.ask` does, with the documents and without them."""
    conversation = converse(request_text(model.tokenizer, request), documents)
    prompt = model.tokenizer.encode_prompt(conversation, think=False)
    return prompt.ids, model.tokenizer.encode_prompt(conversation.keeping([]), think=False).ids


def answer_tasks(
    model: Engine, tasks: Sequence[Task], layers: Sequence[Layer]
) -> list[Answered | None]:
    """Return a greedy reply to each task, or None if it is empty or doesn't fit the window."""
    drafts = [DraftAnswer(task.prompt, "", one_sentence=task.one_sentence) for task in tasks]
    write_drafts(
        model,
        drafts,
        layers,
        max((task.max_tokens for task in tasks), default=0),
        lambda index: len(drafts[index].pieces) >= tasks[index].max_tokens,
    )
    written = {i: Readings.join(draft.steps) for i, draft in enumerate(drafts) if draft.pieces}
    pairs = [(tasks[index].bare, readings.tokens) for index, readings in written.items()]
    results: list[Answered | None] = [None] * len(tasks)
    for index, without in zip(written, surprisals(model, pairs), strict=True):
        require_finite(without)
        task, pieces = tasks[index], drafts[index].pieces
        prompt = model.tokenizer.plain(task.prompt)
        reply = TaskReply(task.group, task.style, task.documents, prompt, pieces, without.tolist())
        results[index] = reply, written[index]
    return results
