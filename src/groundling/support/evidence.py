"""Find all that an answer is judged against. Every entry point does so through `find_evidence`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from groundling.answer import CONTEXT, SYSTEM, USER, DocumentSource
from groundling.conversation import Conversation
from groundling.support.inlined import Inlined, Instructs, Span, find_documents, find_statements


def find_evidence(conversation: Conversation, instructs: Instructs | None) -> Conversation:
    """Add the documents that stand in the messages, and the facts in the system message.

    Where the caller has named a context, no further document is guessed at. Without `instructs`,
    only what a label or a tag introduces is found.
    """
    messages, origins = conversation.messages, {each.origin for each in conversation.sources}
    if origins & {SYSTEM, USER}:  # it has been searched before
        return conversation
    inlined = [] if CONTEXT in origins else find_documents(messages, instructs)
    stated = list(_facts(conversation, inlined, instructs)) if instructs else []
    texts = [messages[place]["content"][start:end] for place, start, end in inlined + stated]
    sources = [
        DocumentSource(number, messages[each.message]["role"], *each)
        for number, each in enumerate(inlined + stated, conversation.next_number)
    ]
    numbers, count = [source.document for source in sources], len(inlined)
    return replace(
        conversation,
        documents=[*conversation.documents, *texts[:count]],
        numbers=[*conversation.numbers, *numbers[:count]],
        facts=dict(zip(numbers[count:], texts[count:], strict=True)),
        sources=[*conversation.sources, *sources],
    )


def _facts(
    conversation: Conversation, inlined: Sequence[Inlined], instructs: Instructs
) -> Iterator[Inlined]:
    """Yield what the system messages state outside the documents that they hold."""
    named = [text.strip() for text in conversation.documents if text not in conversation.unplaced]
    for place, message in enumerate(conversation.messages):
        if message["role"] != "system":
            continue
        text = message["content"]
        taken = [(each.start, each.end) for each in inlined if each.message == place]
        taken += [(at, at + len(each)) for each in named if (at := text.find(each)) >= 0]
        for gap in _gaps(taken, len(text)):
            if span := find_statements(text, gap, instructs):
                yield Inlined(place, *span)


def _gaps(taken: Sequence[Span], length: int) -> Iterator[Span]:
    free = 0
    for start, end in [*sorted(taken), (length, length)]:
        if free < start:
            yield free, start
        free = max(free, end)
