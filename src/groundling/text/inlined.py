"""Find the documents that a retrieval app has put into its system and user messages.

What a label or a tag introduces is a document. So is a stretch of plain statements, but not what
instructs the assistant, asks it something, or tells of the user's own affairs.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from groundling.text.sentences import sentence_spans, trimmed
from groundling.text.words import split_words

Span = tuple[int, int]

_NAMES = (
    r"contexts?|documents?|docs?|passages?|sources?|excerpts?|snippets?|chunks?|articles?|extracts?"
    r"|knowledge(?:[ _]base)?|search[ _]results?|references?|transcript|faq|facts"
)
_TAGGED = re.compile(rf"<((?:\w+_)?(?:{_NAMES}|text))\b[^<>]{{0,300}}>", re.I)
_LABEL = re.compile(
    rf"(?:^|(?<=[.!] ))[#*\[=\- ]{{0,6}}(?:[\w']+ ){{0,3}}(?:{_NAMES})(?: information)?"
    r"(?: is| are)?(?: below)?(?: ?\[?\d{1,3}]?)?(?:[*\] ]{0,3}:|[*\]=\-. ]{0,6}$)",
    re.I | re.M,
)
_ITEM = re.compile(rf"^[#* ]{{0,4}}(?:\[\d{{1,3}}]|\[?(?:{_NAMES}) ?#?\d{{1,3}}\b)", re.I | re.M)
_ENDING = re.compile(
    r"^[#* ]{0,4}(?:(?:user(?:'s)? )?(?:question|query)|instructions?|rules|guidelines|task)"
    r"\**(?::|\s*$)",
    re.I | re.M,
)
_VERBS = """
act adapt address adopt aim always analyse analyze answer ask assist assume avoid base be
begin break check cite classify compare consider continue convert create decline describe do don't
draft encourage end ensure explain extract feel fix focus follow format generate give greet guide
help highlight identify ignore imagine include keep limit list maintain make match mention never
note offer only output please prefer present pretend prioritise prioritize provide put read
recommend redirect refer refuse remain remember reply respond return review rewrite say share show
speak start state stay stick suggest summarise summarize take talk tell think translate treat try
use using write"""
_COMMAND = rf"(?:{'|'.join(_VERBS.split())})\b(?![:-])"
_INSTRUCTS = re.compile(
    rf"^[\W\d]*(?:(?:if|when|before|after|for|where|unless|given|based)\b[^,]*, ?)?"
    rf"(?:just )?{_COMMAND}"
    r"|\byou(?: are|'re| should| must| will)\b(?! (?:be )?(?:\w+ed|able|eligible|receive)\b)"
    r"|\byour (?:job|role|task|goal|name|purpose|tone|style|answers?|responses?|replies|knowledge)"
    r"|\b(?:the|a) (?:user|assistant)\b|^\W*(?:answers|responses|replies|tone|style|language)\b"
    r"|\b(?:current|today's) (?:date|time)\b|\bknowledge cut-?off\b|^today is\b|[?？]\W*$|:\W*$",
    re.I,
)
_PERSONAL = re.compile(r"\b(?:I|[Mm]y|me|[Ww]e|[Oo]ur)\b")
_REFERS = re.compile(
    r"\b(?:summari[sz]e|according to|based on|tl;?dr|(?:this|the|following|above) "
    r"(?:text|passage|document|article|e-?mail|report|contract|policy|note|table|review))\b",
    re.I,
)
_CODE = re.compile(r"```.*?(?:```|\Z)", re.S)
_LABELLED, _STATED, _UNASKED = 4, 18, 50  # words that make a document


class Inlined(NamedTuple):
    message: int
    start: int
    end: int


def find_documents(messages: Sequence[dict[str, Any]]) -> list[Inlined]:
    """Of the user's messages, only the last that has any counts: earlier ones were for its past."""
    found, own = list[Inlined](), list[Inlined]()
    for number, message in enumerate(messages):
        if message["role"] in ("system", "user"):
            is_user = message["role"] == "user"
            spans = [Inlined(number, *span) for span in _documents(message["content"], is_user)]
            found, own = (found, spans or own) if is_user else (found + spans, own)
    return found + own


def _documents(text: str, is_user: bool) -> list[Span]:
    if tagged := list(_tagged(text)):
        return [part for span in tagged for part in _items(text, span)]
    for label in _LABEL.finditer(text):
        ending = _ENDING.search(text, label.end())
        start = label.start() if _ITEM.match(text, label.start()) else label.end()
        span, words = _statements(text, start, ending.start() if ending else len(text), False)
        if words >= _LABELLED:
            return _items(text, span)
    is_asked_about = not is_user or bool(_REFERS.search(text))
    span, words = _statements(text, 0, len(text), not is_asked_about)
    return _items(text, span) if words >= (_STATED if is_asked_about else _UNASKED) else []


def _tagged(text: str) -> Iterator[Span]:
    """The innermost: each `<doc>` of `<documents>`."""
    tags = list(_TAGGED.finditer(text))
    for tag, limit in zip(tags, [*(each.start() for each in tags[1:]), len(text)], strict=False):
        end = text.find(f"</{tag[1]}>", tag.end(), limit)
        if end >= 0 and len(split_words(text[tag.end() : end])) >= _LABELLED:
            yield tag.end(), end


def _statements(text: str, start: int, end: int, impersonal: bool) -> tuple[Span, int]:
    """From the first plain statement to the last, and the words of those."""
    part = _CODE.sub(lambda code: " " * len(code[0]), text[start:end]) if impersonal else None
    part = part or text[start:end]
    stated = [
        (start + a, start + b)
        for a, b in sentence_spans(part)
        if any(map(str.isalnum, sentence := part[a:b]))
        and not _INSTRUCTS.search(sentence[:400])
        and not (impersonal and _PERSONAL.search(sentence))
    ]
    words = sum(len(split_words(text[a:b])) for a, b in stated)
    return (stated[0][0], stated[-1][1]) if stated else (start, start), words


def _items(text: str, span: Span) -> list[Span]:
    """Numbered ones are apart, so that citations find them."""
    starts = [item.start() for item in _ITEM.finditer(text, *span)][1:]
    return [trimmed(text, *each) for each in pairwise([span[0], *starts, span[1]])]
