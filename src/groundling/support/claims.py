"""What each sentence of an answer claims, put so that it can be judged alone."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from itertools import islice

from groundling.support.citations import Marker, find_markers
from groundling.support.quantities import single_spaced
from groundling.support.questions import affirmed, answered, has_auxiliary, last_question
from groundling.text.words import fold, is_function_word, split_words


class Form(IntEnum):
    NOTHING = 0  # a pleasantry, a hedge or a lead-in
    FRAGMENT = 1  # it needs its question, or the line before it
    STATEMENT = 2
    REFUSAL = 3  # it claims nothing, even of a name that is new


_BLOCK = re.compile(
    r"\s*(?:>\s*)*(?:(?P<heading>#{1,6})|(?P<item>[-*+•]|\(?(?:\d{1,2}|[a-z])[.)]))(?:\s+|\Z)"
)
_INLINE = re.compile(
    r"\*+(?=\S)|(?<=\S)\*+|`|\b__?(?=\w)|(?<=\w)__?\b|~~|</?[a-z]+ ?/?>|\(\d{1,2}\) "
)
_LINK = re.compile(r"!?\[([^\]]*)\]\([^\s)]*\)")
_ENUMERATOR = re.compile(r"(?<=\S) (\d{1,2})[.)](?= |\Z)")
_POLAR = re.compile(r"(yes|no)(?:[.!,;:]+|\s+[-–—]|\Z)\s*(?:(?:but|and) )?", re.IGNORECASE)
_LEAD_END = re.compile(r"[,:;!] (?:but |and |so |however, )?| [-–—] |—| that | but ")
_TAIL_START = re.compile(r"[,;] (?:but|and|so|though|although) |; | [-–—] ")
_NAME = re.compile(r"[A-Z][\w&-]+(?: [A-Z][\w&-]+)*")
_PRONOUN = re.compile(
    r"(?:It|He|She)\b(?!'| (?:is|was) (?:\w+ ){1,2}(?:to|that)\b)|(?P<owns>Its|His|Her)\b"
)
_LONGEST_LEAD = 110  # characters


@dataclass(frozen=True)
class Statement:
    text: str  # empty if the sentence claims nothing
    markers: list[Marker]
    topic: str = ""  # the words that it leans on, which help to find its evidence
    is_fragment: bool = False


class StatementReader:
    """Follows one answer, a sentence at a time. `form` tells what kind of text a clause is."""

    def __init__(
        self,
        message: str,
        documents: Mapping[int, str],
        holds: Callable[[str], bool],
        form: Callable[[str], Form],
    ) -> None:
        self._question, self._documents = last_question(message), documents
        self._holds, self._form, self._asked = holds, form, fold(message)
        self._lead = self._last = ""
        self._headers: list[str] = []
        self._count = 0  # the last number of a list that runs on in one line
        names = [
            n for n in _NAME.findall(self._question.partition(" ")[2]) if not is_function_word(n)
        ]
        self._subject = names[0] if len(names) == 1 and " who " not in self._asked else ""

    def read(self, sentence: str) -> Statement:
        markers = find_markers(sentence, self._documents)
        for marker in markers[::-1]:
            sentence = f"{sentence[: marker.start].rstrip()}{sentence[marker.end :]}"
        text, is_item, is_title = self._unmarked(sentence)
        if not any(map(str.isalnum, text)) or (text.endswith("?") and not self._is_news(text)):
            return Statement("", markers)
        if is_title or text.endswith(":"):
            self._lead = self._trimmed(text.rstrip(":")) if not is_title else ""
            if not self._is_news(text):
                return Statement("", markers)
        topic = f"{self._question} {self._lead if is_item else ''}"
        if _PRONOUN.match(text) or text.startswith(("They", "This", "These")):
            topic += f" {self._last}"
        claim, is_fragment = self._claim(text, is_item)
        if claim:
            self._last, name = claim, _NAME.match(claim)
            is_name = name and not is_function_word(name[0].split()[0]) and " " in name[0]
            self._subject = name[0] if name and is_name and not is_fragment else ""
        return Statement(claim, markers, topic, is_fragment)

    def _claim(self, text: str, is_item: bool) -> tuple[str, bool]:
        if polar := _POLAR.match(text):
            text = text[polar.end() :]
            said = affirmed(self._question, polar[1].lower() == "yes", self._together)
            if len(text.split()) < 5 and said and not any(map(str.isdigit, text)):
                return said, True
        if not (text := self._trimmed(text)):
            return "", False
        leans = (is_item or not self._last) and not has_auxiliary(text)
        if leans and self._form(text) is Form.FRAGMENT:
            if is_item and self._lead and not self._question.endswith("?"):
                return f"{self._lead}: {text.rstrip('.')}.", True
            if ": " not in text:
                return answered(self._question, text, self._together), True
        if self._subject and (pronoun := _PRONOUN.match(text)):
            text = self._subject + "'s" * bool(pronoun["owns"]) + text[pronoun.end() :]
        return text[0].upper() + text[1:], False

    def _trimmed(self, text: str) -> str:
        """Without the clauses at its ends that claim nothing."""
        while True:
            leads = islice(_LEAD_END.finditer(text, 0, _LONGEST_LEAD), 2)
            if not (lead := next((m for m in leads if self._is_empty(text[: m.start()])), None)):
                break
            text = text[lead.end() :].strip()
        for tail in list(_TAIL_START.finditer(text, max(0, len(text) - _LONGEST_LEAD)))[-1:]:
            if self._is_empty(text[tail.end() :]):
                text = f"{text[: tail.start()]}."
        return "" if self._is_empty(text) else text

    def _is_empty(self, clause: str) -> bool:
        if not any(map(str.isalnum, clause)):
            return True
        form = self._form(clause)
        if form is Form.REFUSAL and not any(map(str.isdigit, clause)):
            return True
        return form in (Form.NOTHING, Form.REFUSAL) and not self._is_news(clause)

    def _is_news(self, clause: str) -> bool:
        """Has it a name or number that neither the question nor the context has?"""
        words = split_words(clause)
        titled = len(words) > 1 and all(not w.islower() or is_function_word(w) for w in words)
        return any(
            (word[0].isdigit() or (place and word.istitle() and not titled))
            and not is_function_word(word)
            and fold(word) not in self._asked
            and not self._holds(word)
            for place, word in enumerate(words)
        )

    def _together(self, first: str, second: str) -> bool:
        return self._holds(f"{first} {second}") and not second.endswith(("ed", "ing", "s"))

    def _unmarked(self, sentence: str) -> tuple[str, bool, bool]:
        """Without Markdown; and whether it is an item of a list, and whether a heading."""
        sentence, is_item = single_spaced(sentence), bool(self._count)
        if sentence.startswith("|"):
            return self._row(sentence), False, False
        self._headers = []
        is_title = bool(re.fullmatch(r"(?:\d{1,2}\. )?\*\*[^*]+(?:\*\*:|:\*\*)", sentence))
        block = _BLOCK.match(sentence)
        if block and (block.end() < len(sentence) or self._last or self._lead):
            sentence, is_item = sentence[block.end() :], bool(block["item"])
            is_title |= bool(block["heading"])
        count, self._count = self._count, 0
        for number in list(_ENUMERATOR.finditer(sentence)):
            if int(number[1]) == count + 1 and (count or sentence[number.start() - 1] == ":"):
                self._count = count = count + 1
                sentence = sentence.replace(number[0], " " * len(number[0]), 1)
        text = _INLINE.sub("", _LINK.sub(r"\1", sentence)).strip(" ,")
        return re.sub(r" +(?=[ .,](?!\w))", "", text), is_item, is_title

    def _row(self, line: str) -> str:
        cells = [_INLINE.sub("", cell).strip() for cell in line.strip("|").split("|")]
        if not self._headers:
            self._headers = cells
            return ""
        if not line.strip("|-: "):
            return ""
        told = [f"{key} is {cell}" for key, cell in zip(self._headers[1:], cells[1:], strict=False)]
        return f"{cells[0]}: {', '.join(told)}."
