"""Find the documents that a retrieval app has put into its system and user messages.

What a label or a tag introduces is a document. So is a stretch of plain statements, but not what
instructs the assistant, asks it something, or tells of the user's own affairs.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice, pairwise
from typing import Any, NamedTuple

from groundling.text.sentences import sentence_spans, trimmed
from groundling.text.words import split_words

Span = tuple[int, int]
# The log-odds that a sentence is an instruction, a request, or about the user.
Instructs = Callable[[str], float]

_NAMES = (
    r"contexts?|documents?|docs?|passages?|sources?|excerpts?|snippets?|chunks?|articles?|extracts?"
    r"|knowledge(?:[ _]base)?|search[ _]results?|references?|transcript|faq|facts|retrieved"
)
_TAGGED = re.compile(rf"<((?:\w+_)?(?:{_NAMES}|text))\b[^<>]{{0,300}}>", re.I)
_LABEL = re.compile(
    rf"(?:^|(?<=[.!] ))[#*\[=\- ]{{0,6}}(?:[\w']+ ){{0,5}}(?:{_NAMES})(?: information)?"
    r"(?: is| are)?(?: below)?(?: ?\[?\d{1,3}]?)?(?:[*\] ]{0,3}:|[*\]=\-. ]{0,6}$)",
    re.I | re.M,
)
_ITEM = re.compile(rf"^[#* ]{{0,4}}(?:\[\d{{1,3}}]|\[?(?:{_NAMES}) ?#?\d{{1,3}}\b)", re.I | re.M)
_ENDING = re.compile(
    r"^[#* ]{0,4}(?:(?:user(?:'s)? )?(?:question|query)|instructions?|rules|guidelines|task)"
    r"\**(?::|\s*$)",
    re.I | re.M,
)
_REFERS = re.compile(
    r"\b(?:summari[sz]e|according to|based on|tl;?dr|(?:this|the|following|above) "
    r"(?:text|passage|document|article|e-?mail|report|contract|policy|note|table|review))\b",
    re.I,
)
_PERSONAL = re.compile(r"\b(?:I|[Mm]y|me)\b")
_PARAGRAPH_END = re.compile(r"\n[ \t\r=-]*\n")
_CODE = re.compile(r"```.*?(?:```|\Z)", re.S)
_LABELLED, _STATED, _UNASKED = 4, 18, 50  # words that make a document
# Log-odds. Facts about the user or the date lie between 0 and this, and most instructions above.
PLAINLY_INSTRUCTS = 3.5
_MOST_LABELS, _MOST_SENTENCES = 4, 100  # that are looked at


class Inlined(NamedTuple):
    message: int
    start: int
    end: int


def find_documents(
    messages: Sequence[dict[str, Any]], instructs: Instructs | None = None
) -> list[Inlined]:
    """Of the user's messages, only the last that has any counts: earlier ones were for its past.

    Without `instructs`, only what a label or a tag introduces is found.
    """
    found, has_users = list[Inlined](), False
    for number, message in reversed(list(enumerate(messages))):
        is_user = message["role"] == "user"
        if message["role"] == "system" or (is_user and not has_users):
            spans = _documents(message["content"], is_user, instructs)
            found, has_users = (
                [Inlined(number, *s) for s in spans] + found,
                has_users or (is_user and bool(spans)),
            )
    return found


def find_statements(text: str, span: Span, instructs: Instructs) -> Span | None:
    """The stretch of a span from its first statement to its last, however short."""
    is_statement = partial(_is_statement, text, instructs, below=PLAINLY_INSTRUCTS)
    return _stated(text, _sentences(text, *span), is_statement, 1)


def _is_statement(text: str, instructs: Instructs | None, span: Span, below: float = 0) -> bool:
    if _asks(sentence := text[slice(*span)]):
        return False
    return sentence.count("|") > 1 or not instructs or instructs(sentence) <= below


def _documents(text: str, is_user: bool, instructs: Instructs | None) -> list[Span]:
    if tagged := list(_tagged(text)):
        return [part for span in tagged for part in _items(text, span)]
    is_asked_about = not is_user or bool(_REFERS.search(text))
    is_statement = partial(_is_statement, text, instructs)
    for label in islice(_LABEL.finditer(text), _MOST_LABELS):
        if span := _labelled(text, label, is_statement):
            return _items(text, span)
    prose = text if is_asked_about else _CODE.sub(lambda code: " " * len(code[0]), text)
    sentences = [
        span
        for span in _sentences(prose, 0, len(text))
        if is_asked_about or not _PERSONAL.search(text, *span)
    ]
    words = _STATED if is_asked_about else _UNASKED
    span = instructs and _stated(text, sentences, is_statement, words)
    return _items(text, span) if span else []


def _asks(sentence: str) -> bool:
    return not any(map(str.isalnum, sentence)) or sentence.endswith(("?", "？", ":"))


def _labelled(text: str, label: re.Match[str], is_statement: Callable[[Span], bool]) -> Span | None:
    """Up to the last paragraph that states anything: a document may give orders too."""
    ending = _ENDING.search(text, label.end())
    start = label.start() if _ITEM.match(text, label.start()) else label.end()
    sentences = _sentences(text, start, ending.start() if ending else len(text))
    if not (stated := _stated(text, sentences, is_statement, _LABELLED)):
        return None
    gap = _PARAGRAPH_END.search(text, stated[1])
    kept = [(a, b) for a, b in sentences if not gap or b <= gap.start()]
    start = next(a for a, b in kept if any(map(str.isalnum, text[a:b])))
    return start, max(b for a, b in kept if not _asks(text[a:b]))


def _tagged(text: str) -> Iterator[Span]:
    """The innermost: each `<doc>` of `<documents>`."""
    tags = list(_TAGGED.finditer(text))
    for tag, limit in zip(tags, [*(each.start() for each in tags[1:]), len(text)], strict=False):
        end = text.find(f"</{tag[1]}>", tag.end(), limit)
        if end >= 0 and len(split_words(text[tag.end() : end])) >= _LABELLED:
            yield tag.end(), end


def _sentences(text: str, start: int, end: int) -> list[Span]:
    return [(start + a, start + b) for a, b in sentence_spans(text[start:end])]


def _stated(
    text: str, sentences: list[Span], is_statement: Callable[[Span], bool], words: int
) -> Span | None:
    """From the first statement to the last, if they have so many words. Few need be looked at."""
    sizes = {span: len(split_words(text[slice(*span)])) for span in sentences[:_MOST_SENTENCES]}
    found: list[Span] = []
    for span in filter(is_statement, sizes if sum(sizes.values()) >= words else ()):
        found, words = [*found, span], words - sizes[span]
        if words <= 0:
            latest = filter(is_statement, sentences[:-_MOST_SENTENCES:-1])
            return found[0][0], next(latest, span)[1]
    return None


def _items(text: str, span: Span) -> list[Span]:
    """Numbered ones are apart, so that citations find them."""
    starts = [item.start() for item in _ITEM.finditer(text, *span)][1:]
    return [trimmed(text, *each) for each in pairwise([span[0], *starts, span[1]])]
