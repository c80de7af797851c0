"""Trace a user's prompt."""

import logging
from dataclasses import replace
from functools import partial
from typing import Unpack

from groundling.conversation import Context, as_documents, valid_text
from groundling.engines.base import Engine
from groundling.errors import InputError
from groundling.tracing.prompt import lay_out
from groundling.tracing.result import Trace
from groundling.tracing.settings import Mask, TraceOptions, trace_settings
from groundling.tracing.tracer import Tracer

logger = logging.getLogger(__name__)


def trace_prompt(
    model: Engine,
    query: str,
    subject: str,
    context: Context,
    mask: Mask | None,
    target: str | None,
    lead: str,
    *,
    as_prompt: bool = False,
    **options: Unpack[TraceOptions],
) -> Trace:
    """Trace the first token of `target`, or else the token that the model predicts."""
    tracer, tokenizer = Tracer(model, trace_settings(mask, **options)), model.tokenizer
    text = "\n\n".join(document.strip() for document in as_documents(context))
    layout = partial(
        lay_out, model, text, query, subject, tracer.settings.chat, as_prompt=as_prompt
    )
    prompt, token, rest = layout(lead), None, ""
    if target is not None:
        if not valid_text(target, "The target").strip():
            raise InputError("The target is empty. Leave it out to trace the model's own answer.")
        opens = prompt.pieces[-1][-1:].isspace() or target[0].isspace()
        ids, pieces = tokenizer.encode_answer(target if opens else f" {target}")
        # Where a space is a token of its own, as before digits, it belongs to the prompt.
        blank = next(place for place, piece in enumerate(pieces) if not piece.isspace())
        if blank:
            prompt = layout(lead + "".join(pieces[:blank]))
        token, rest = ids[blank], "".join(pieces[blank + 1 :])
        if rest:
            logger.info(
                "Only the target's first token, %r, is measured.", tokenizer.decode([token])
            )
    runs = tracer.read(prompt)
    answer = int(runs.clean.argmax())
    trace = tracer.trace(prompt, runs, answer if token is None else token, mask)
    return replace(trace, model=model.name, answer=tokenizer.decode([answer]), unmeasured=rest)
