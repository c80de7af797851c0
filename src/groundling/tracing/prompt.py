"""Build the prompt that is traced, and find the subject's tokens in it."""

from dataclasses import dataclass
from itertools import accumulate

from groundling.conversation import converse, tidied, valid_text
from groundling.engines.base import Engine
from groundling.errors import InputError
from groundling.tracing.settings import locate_subject


@dataclass(frozen=True)
class TracedPrompt:
    ids: list[int]
    pieces: list[str]
    subject: range  # of tokens

    @property
    def tail(self) -> list[int]:
        return self.ids[self.subject.start :]


def lay_out(
    model: Engine,
    context: str,
    query: str,
    subject: str,
    chat: bool | None,
    lead: str = "",
    as_prompt: bool = False,
) -> TracedPrompt:
    """Encode the context, the query and `lead`, the start of the answer before the target.

    With `as_prompt`, the query is formatted as `ask` would, even if it is no question.
    """
    tokenizer, query = model.tokenizer, query.strip()
    start, end = locate_subject(query, subject)
    ids = _encode(model, tidied(valid_text(context, "The context")), query, chat, as_prompt)
    pieces = tokenizer.pieces(ids)
    # The passage names the subject too, and stays intact: the query is the last thing in the text.
    if (offset := "".join(pieces).rfind(query)) < 0:
        raise InputError("The model's tokenizer changes the query's text. Write it more plainly.")
    ends = accumulate(map(len, pieces))
    covering = [
        place
        for place, (piece, stop) in enumerate(zip(pieces, ends, strict=True))
        # An empty piece is the first bytes of the character that follows it.
        if stop - len(piece) < offset + end and stop + (not piece) > offset + start
    ]
    lead_ids, lead_pieces = tokenizer.encode_answer(valid_text(lead, "The lead"))
    model.require_room(len(ids) + len(lead_ids))
    return TracedPrompt(ids + lead_ids, pieces + lead_pieces, range(covering[0], covering[-1] + 1))


def _encode(
    model: Engine, context: str, query: str, chat: bool | None, as_prompt: bool
) -> list[int]:
    tokenizer, asks = model.tokenizer, query.endswith(("?", "？"))
    if chat and not tokenizer.is_chat:
        raise InputError(f"{model.name} has no chat template. Leave out --chat.")
    if as_prompt or (asks and tokenizer.is_chat and chat is not False):
        return tokenizer.encode_prompt(converse(query, context), think=False).ids
    if chat:  # a statement is the start of the reply
        request = converse("Complete the statement.", context)
        return tokenizer.encode_prompt(request, think=False).ids + tokenizer.encode_answer(query)[0]
    if asks:
        text = f"Question: {query}\nAnswer:"
        return tokenizer.encode(f"Context: {context}\n{text}" if context else text)
    return tokenizer.encode(f"Context: {context}\nAnswer: {query}" if context else query)
