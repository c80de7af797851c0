"""What each sentence of an answer claims, put so that it can be judged alone."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from itertools import islice, zip_longest

from groundling.support.citations import Marker, find_markers
from groundling.support.quantities import single_spaced
from groundling.support.questions import affirmed, answered, has_auxiliary, last_question
from groundling.text.markdown import read_line, row_cells
from groundling.text.words import fold, is_function_word, split_words


class Form(IntEnum):
    NOTHING = 0  # a pleasantry, a hedge, or a heading or lead-in that asserts nothing
    FRAGMENT = 1  # it needs its question, or the line before it
    STATEMENT = 2
    REFUSAL = 3  # it claims nothing, even of a name that is new


_PLAIN_MARKER = re.compile(r"(?:•|\(?(?:\d{1,2}|[a-z])[.)])(?: |\Z)")  # those that Markdown lacks
_BRACKETED_NUMBER = re.compile(r"\(\d{1,2}\) ")
_ENUMERATOR = re.compile(r"(?<=\S) (\d{1,2})[.)](?= |\Z)")
_POLAR = re.compile(r"(yes|no)(?:[.!,;:]+|\s+[-–—]|\Z)\s*(?:(?:but|and) )?", re.IGNORECASE)
_LEAD_END = re.compile(r"[,:;!] (?:but |and |so |however, )?| [-–—] |—| that | but ")
_TAIL_START = re.compile(r"[,;] (?:but|and|so|though|although) |; | [-–—] ")
_CLAUSE_START = re.compile(r"[,;:] | [-–—] |—")
_NAME = re.compile(r"[A-Z][\w&-]+(?: [A-Z][\w&-]+)*")
_PRONOUN = re.compile(
    r"(?:It|He|She)\b(?!'| (?:is|was) (?:\w+ ){1,2}(?:to|that)\b)|(?P<possessive>Its|His|Her)\b"
)
_LONGEST_LEAD = 110  # characters


@dataclass(frozen=True)
class Statement:
    text: str  # empty if the sentence claims nothing
    markers: list[Marker]
    topic: str = ""  # the words that it leans on, which help to find its evidence
    is_fragment: bool = False


class _TableReader:
    """Follows the tables of an answer, whose rows may come in several sentences."""

    def __init__(self) -> None:
        self._headers: list[str] = []
        self._open_row = ""  # what to put before the rest of an unfinished row

    def read(self, sentence: str) -> str | None:
        """Return a row's cells with their headers; "" for the header, and None outside a table."""
        line, self._open_row = f"{self._open_row}{sentence}", ""
        if not line.startswith("|"):
            self._headers = []
            return None
        if not sentence.strip("|-: ") or not (cells := list(map(single_spaced, row_cells(line)))):
            return ""
        is_open = line.rstrip("*_)\"'”").endswith((".", "!", "?"))
        if not self._headers:
            self._open_row, self._headers = (f"{line} ", []) if is_open else ("", cells)
            return ""
        if is_open:
            self._open_row = f"| {cells[0]} {'|' * (len(cells) - 1)} "
        pairs = zip_longest(self._headers[1:], cells[1:])
        values = [f"{key} is {cell}" if key else cell for key, cell in pairs if cell]
        return f"{cells[0]}: {', '.join(values).removesuffix('.')}."


class StatementReader:
    """Follows one answer, a sentence at a time. `form` tells what kind of text a clause is.

    `form` is given a heading or a lead-in with a colon at its end.
    """

    def __init__(
        self,
        message: str,
        documents: Mapping[int, str],
        holds: Callable[[str], bool],
        form: Callable[[str], Form],
    ) -> None:
        self._question, self._documents = last_question(message), documents
        self._holds, self._classify, self._asked = holds, form, fold(message)
        self._lead = self._last = ""
        self._table = _TableReader()
        self._count = 0  # the last number of a list that runs on in one line
        names = [
            n for n in _NAME.findall(self._question.partition(" ")[2]) if not is_function_word(n)
        ]
        self._subject = names[0] if len(names) == 1 and " who " not in self._asked else ""

    def read(self, sentence: str) -> Statement:
        """Return what the answer's next sentence claims."""
        markers = find_markers(sentence, self._documents)
        for marker in markers[::-1]:
            sentence = f"{sentence[: marker.start].rstrip()}{sentence[marker.end :]}"
        text, is_item, is_heading = self._unmarked(sentence)
        if not any(map(str.isalnum, text)) or (
            text.endswith("?") and not self._has_new_detail(text)
        ):
            return Statement("", markers)
        is_whole = False
        if is_heading or text.endswith(":"):
            title = text.rstrip(":")
            self._lead = "" if is_heading else self._trimmed(title)
            core = title if is_heading else self._without_pointer(title)
            if self._title_claims(title) and self._title_claims(core):
                text, is_whole = core, True
            elif not self._has_new_detail(text):
                return Statement("", markers)
        topic = f"{self._question} {self._lead if is_item else ''}"
        if _PRONOUN.match(text) or text.startswith(("They", "This", "These")):
            topic += f" {self._last}"
        claim, is_fragment = self._claim(text, is_item, is_whole)
        if claim:
            self._last, name = claim, _NAME.match(claim)
            is_name = name and not is_function_word(name[0].split()[0]) and " " in name[0]
            self._subject = name[0] if name and is_name and not is_fragment else ""
        return Statement(claim, markers, topic, is_fragment)

    def _claim(self, text: str, is_item: bool, is_whole: bool) -> tuple[str, bool]:
        """Return a text's claim, and whether the question or the lead-in had to complete it.

        `is_whole` says that it is known to be no fragment.
        """
        if polar := _POLAR.match(text):
            text = text[polar.end() :]
            statement = affirmed(self._question, polar[1].lower() == "yes", self._together)
            if len(text.split()) < 5 and statement and not any(map(str.isdigit, text)):
                return statement, True
        if not (text := self._trimmed(text)):
            return "", False
        may_be_fragment = (is_item or not self._last) and not (is_whole or has_auxiliary(text))
        if may_be_fragment and self._form(text) is Form.FRAGMENT:
            if is_item and self._lead and not self._question.endswith("?"):
                return f"{self._lead}: {text.rstrip('.')}.", True
            if ": " not in text:
                return answered(self._question, text, self._together), True
        if self._subject and (pronoun := _PRONOUN.match(text)):
            subject = f"{self._subject}'s" if pronoun["possessive"] else self._subject
            text = subject + text[pronoun.end() :]
        return text[0].upper() + text[1:], False

    def _form(self, clause: str) -> Form:
        return self._classify(clause.rstrip(":"))

    def _title_claims(self, title: str) -> bool:
        """Tell whether a heading or a lead-in claims anything."""
        return self._classify(f"{title}:") is Form.STATEMENT

    def _without_pointer(self, lead_in: str) -> str:
        """Remove a lead-in's last clause if that only points ahead, as `so do this` does."""
        for start in list(_CLAUSE_START.finditer(lead_in))[-1:]:
            tail = lead_in[start.end() :]
            is_pointer = not (self._title_claims(tail) or self._has_new_detail(tail))
            if is_pointer and self._form(tail) is not Form.FRAGMENT:
                return lead_in[: start.start()]
        return lead_in

    def _trimmed(self, text: str) -> str:
        """Remove the clauses at a text's ends that claim nothing."""
        while True:
            leads = islice(_LEAD_END.finditer(text, 0, _LONGEST_LEAD), 2)
            if not (
                lead := next((m for m in leads if self._claims_nothing(text[: m.start()])), None)
            ):
                break
            text = text[lead.end() :].strip()
        for tail in list(_TAIL_START.finditer(text, max(0, len(text) - _LONGEST_LEAD)))[-1:]:
            if self._claims_nothing(text[tail.end() :]):
                text = f"{text[: tail.start()]}."
        return "" if self._claims_nothing(text) else text

    def _claims_nothing(self, clause: str) -> bool:
        if not any(map(str.isalnum, clause)):
            return True
        form = self._form(clause)
        if form is Form.REFUSAL and not any(map(str.isdigit, clause)):
            return True
        return form in (Form.NOTHING, Form.REFUSAL) and not self._has_new_detail(clause)

    def _has_new_detail(self, clause: str) -> bool:
        """Tell whether a clause has a name or number that the question and the context lack."""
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
        """Return a sentence without its markup, whether it is an item, and whether a heading."""
        sentence = single_spaced(sentence)
        if (row := self._table.read(sentence)) is not None:
            return row, False, False
        line = read_line(sentence)
        text, is_item = single_spaced(line.text), line.is_item or bool(self._count)
        marker = None if line.is_item else _PLAIN_MARKER.match(text)
        if marker and (marker.end() < len(text) or self._last or self._lead):
            text, is_item = text[marker.end() :], True
        is_bulleted = sentence.startswith(("- ", "* ", "+ "))
        is_heading = line.is_heading or (line.is_bold and text.endswith(":") and not is_bulleted)
        text = _BRACKETED_NUMBER.sub("", self._unnumbered(text)).strip(" ,")
        return re.sub(r" +(?=[ .,](?!\w))", "", text), is_item, is_heading

    def _unnumbered(self, text: str) -> str:
        """Blank out the numbers of a list in one line, as in `Do this: 1. Go 2. Stop`."""
        count, self._count = self._count, 0
        for number in list(_ENUMERATOR.finditer(text)):
            if int(number[1]) == count + 1 and (count or text[number.start() - 1] == ":"):
                self._count = count = count + 1
                text = text.replace(number[0], " " * len(number[0]), 1)
        return text
