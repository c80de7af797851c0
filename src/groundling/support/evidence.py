"""Find all that an answer is judged against. Every entry point does so through `find_evidence`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from groundling.answer import CALL, CONTEXT, RETRIEVED, SYSTEM, TOOL, USER, DocumentSource
from groundling.conversation import Conversation, call_texts, quoted_at
from groundling.support.index import EvidenceSource
from groundling.support.inlined import Inlined, Instructs, Span, find_documents, find_statements
from groundling.text.sentences import trimmed

Found = tuple[str, Inlined]  # with its origin


def find_evidence(conversation: Conversation, instructs: Instructs | None) -> Conversation:
    """Add the documents that stand in the messages, and then the messages' other evidence.

    Where the caller has named a context, no further document is guessed at. Without `instructs`
    there is no verifier, so only the documents that a label or a tag introduces are found.
    """
    messages, origins = conversation.messages, {each.origin for each in conversation.sources}
    is_searched = origins & {CONTEXT, SYSTEM, USER, CALL, RETRIEVED}
    inlined = [] if is_searched else find_documents(messages, instructs)
    sources = [
        DocumentSource(number, messages[each.message]["role"], *each)
        for number, each in enumerate(inlined, conversation.next_number)
    ]
    conversation = replace(
        conversation,
        documents=[*conversation.documents, *map(conversation.text_of, sources)],
        numbers=[*conversation.numbers, *(each.document for each in sources)],
        sources=[*conversation.sources, *sources],
    )
    if not instructs:
        return conversation
    if conversation.is_grounded:
        found = [*_outside_documents(conversation, SYSTEM, USER), *_calls(conversation)]
    else:
        found = [
            (SYSTEM, Inlined(place, *span))
            for _, (place, start, end) in _outside_documents(conversation, SYSTEM)
            if (span := find_statements(messages[place]["content"], (start, end), instructs))
        ]
    return _with_facts(conversation, found)


def sources_of(conversation: Conversation) -> list[EvidenceSource]:
    """Return the evidence as the verifier reads it: the documents, then the messages in order."""
    texts, found = conversation.numbered, list[EvidenceSource]()
    by_message = defaultdict[int | None, list[int]](list)
    for each in conversation.sources:
        if each.origin == TOOL or each.document in conversation.facts:
            by_message[each.message].append(each.document)
        else:
            found.append(
                EvidenceSource(each.document, str(texts[each.document]), CONTEXT, each.name)
            )
    waiting: dict[int, object] = {}  # the ids of the last turn's calls, until their results come
    for place, message in enumerate(conversation.messages):
        numbers, origin, call = by_message[place], message["role"], None
        if origin == "assistant":
            ids = (
                isinstance(each, dict) and each.get("id") for each in message.get("tool_calls", ())
            )
            goes_on = conversation.messages[place - 1]["role"] == origin  # one call to a message
            origin, waiting = (
                CALL,
                (waiting if goes_on else {}) | dict(zip(numbers, ids, strict=False)),
            )
        elif origin == TOOL and waiting:
            call = min(waiting, key=lambda number: waiting[number] != message.get("tool_call_id"))
            del waiting[call]
        found += (
            EvidenceSource(number, str(texts[number]), origin, None, call) for number in numbers
        )
    return found


def _with_facts(conversation: Conversation, found: Sequence[Found]) -> Conversation:
    """Add them in the messages' order, but for those of a message that has given its facts."""
    done = {each.message for each in conversation.sources if each.document in conversation.facts}
    new = sorted((each for each in found if each[1].message not in done), key=lambda each: each[1])
    numbered = enumerate(new, conversation.next_number)
    sources = [DocumentSource(number, origin, *place) for number, (origin, place) in numbered]
    facts = {each.document: conversation.text_of(each) for each in sources}
    return replace(
        conversation,
        facts={**conversation.facts, **facts},
        sources=[*conversation.sources, *sources],
    )


def _calls(conversation: Conversation) -> Iterator[Found]:
    for place, message in enumerate(conversation.messages):
        start = 0
        for call in call_texts(message):
            yield CALL, Inlined(place, start, start + len(call))
            start += len(call) + 1


def _outside_documents(conversation: Conversation, *roles: str) -> Iterator[Found]:
    """Yield the stretches of these roles' messages that no document takes up."""
    named = [text.strip() for text in conversation.documents if text not in conversation.unplaced]
    inlined = [each for each in conversation.sources if each.document not in conversation.facts]
    for place, message in enumerate(conversation.messages):
        if message["role"] not in roles:
            continue
        text = message["content"]
        taken = [(s.start or 0, s.end or 0) for s in inlined if s.message == place]
        taken += [found for each in named if (found := quoted_at(text, each))]
        for gap in _gaps(taken, len(text)):
            if any(map(str.isalnum, text[slice(*gap)])):
                yield message["role"], Inlined(place, *trimmed(text, *gap))


def _gaps(taken: Sequence[Span], length: int) -> Iterator[Span]:
    free = 0
    for start, end in [*sorted(taken), (length, length)]:
        if free < start:
            yield free, start
        free = max(free, end)
