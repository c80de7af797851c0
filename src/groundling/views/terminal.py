"""Show an answer in the terminal, as it streams or once it is whole."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.text import Text

from groundling.answer import (
    CALL,
    CONTRADICTED,
    TOOL,
    Action,
    Answer,
    Event,
    Evidence,
    Reasoning,
    Sentence,
    SupportSpan,
    Token,
    by_blame,
    shading,
)
from groundling.display import printable
from groundling.text.pieces import LETTER
from groundling.text.words import STOPS

_LETTER = re.compile(LETTER)
# Flagged text is underlined too, so that it can be told apart without seeing colour.
_FLAGGED, _DOUBTFUL = "bold underline red", "yellow"
_ORIGINS = {TOOL: "a tool's result", CALL: "a tool call"}
_CONTEXT, _MEMORY = "cyan", "magenta"
_CLEARLY = 0.65  # a grounding between this and its complement has no one source
_QUOTED = 300  # characters of a piece of evidence


class AnswerView:
    """Prints words shaded by risk, and after each sentence its risk and its source.

    Without colour, the words above the threshold stand in [[double brackets]].
    """

    def __init__(self, console: Console, threshold: float) -> None:
        self._console, self._threshold = console, threshold
        self._coloured = console.color_system is not None and not console.no_color
        self._space = ""  # held back, so that marks and scores sit tight against the text
        self._style = ""
        self._thinking = False
        self._notice = False  # the next sentence stands for a withheld one
        self._sentences = 0
        self._levels: set[float] = set()  # the thresholds of the answers shown
        self._sourced = self._judged = False  # some sentence had a grounding; a verdict

    @property
    def legend(self) -> Text:
        levels = sorted(self._levels or [self._threshold])
        level = f"risk over {' or '.join(f'{each:.2f}' for each in levels)}"
        scores = "After each sentence: the chance that it is wrong; ! if flagged."
        if self._judged:
            scores += " Then what the documents say of it."
        if self._sourced:
            scores += " Then its source, context or memory, which doesn't say that it is right."
        if not self._coloured:
            return Text(f"[[Words]] have a {level}. {scores}")
        taken = Text.assemble(", ", ("from the context", _CONTEXT)) if self._sourced else ""
        parts = ("Doubtful", _DOUBTFUL), " words, ", (level, _FLAGGED)
        return Text.assemble(*parts, taken, f". {scores}")

    def stream(
        self,
        events: Iterable[Event | Action],
        once_retrieved: float | None = None,
        by_sentence: bool = False,
    ) -> None:
        """`once_retrieved` is the threshold from the time that a guard adds a context.

        With `by_sentence`, words wait for their sentence's verdict, which says what to shade.
        """
        try:
            for event in _by_word(_by_sentence(events) if by_sentence else events):
                if isinstance(event, Action):
                    self._expect(event, once_retrieved)
                    continue
                self._switch_thinking(isinstance(event, Reasoning))
                if isinstance(event, Token):
                    self._token(event)
                elif isinstance(event, Sentence):
                    self._sentence(event)
                else:
                    self._print(event.text, "dim italic")
        finally:
            self._restyle("")
            self._space, self._thinking = "", False
            self._print("\n")

    def show(self, answer: Answer, threshold: float | None = None) -> None:
        self._threshold = self._threshold if threshold is None else threshold
        self._levels.add(self._threshold)
        events: list[Token | Sentence] = [*shading(answer), *answer.sentences]
        events.sort(key=_place)
        self.stream(events)

    def summarise(self, answer: Answer) -> None:
        if not answer.sentences:
            self._print("The model wrote no answer, so there is nothing to score.\n")
            return
        notices = {action.sentence for action in answer.actions if action.outcome == "withheld"}
        flagged = sum(s.flagged for s in answer.sentences)
        if not (total := len(answer.sentences) - len(notices)):
            self._print("The whole answer was withheld.\n", "bold")
            return
        sentences = f"{total} sentence" if total == 1 else f"{total} sentences"
        if unchecked := sum(bool(s.unchecked) for s in answer.sentences):
            self._print("Answer flagged, as it isn't wholly checked", f"bold {_DOUBTFUL}")
            others = f", {flagged - unchecked} more flagged" if flagged > unchecked else ""
            self._print(f" ({unchecked} of {sentences} unchecked{others})\n", "dim")
            return
        verdict, style = ("flagged", _FLAGGED) if answer.flagged else ("not flagged", "bold")
        self._print(f"Answer risk {answer.risk:.2f}, {verdict}", style)
        untested = sum(bool(s.untested) for s in answer.sentences)
        note = f", {untested} in a language that the probe isn't tested in" if untested else ""
        self._print(f" ({flagged} of {sentences} flagged{note})\n", "dim")

    def account(self, answer: Answer) -> None:
        """What the guards did. Withheld words are only in the JSON."""
        for at, action in enumerate(actions := answer.actions):
            self._print(f"Sentence {action.sentence + 1}, {action.guard}: ", "dim")
            self._print(f"{describe(action, actions[:at], actions[at + 1 :])}\n")

    def compare(self, detectors: Mapping[str, Any]) -> None:
        """Other detectors' scores: of the answer, and then of each sentence."""
        for name, found in detectors.items():
            if not found or "error" in found:
                self._print(f"{name}: {'failed' if found else 'needs a context'}\n", "dim")
                continue
            each = ", ".join(f"{score:.2f}" for score in found["sentences"])
            self._print(f"{name}: {found['answer']:.2f}")
            self._print(f" (sentences {each})\n" if len(found["sentences"]) > 1 else "\n", "dim")

    def cite(self, answer: Answer, documents: Mapping[int, str], names: Sequence[str] = ()) -> None:
        """Quote what a flagged sentence was judged by, and any evidence that was asked for."""

        origins = {each.document: _ORIGINS.get(each.origin) for each in answer.documents}

        def name(place: int) -> str:
            given = names[place] if place < len(names) else f"document {place + 1}"
            given = origins.get(place) or given
            return getattr(documents.get(place), "name", given)

        def quote(spans: Iterable[Evidence | SupportSpan]) -> None:
            for span in spans:
                line = (text := documents[span.document]).count("\n", 0, span.start) + 1
                self._print(f"  {name(span.document)}, line {line}: ", "dim")
                self._print(quoted(text[span.start : span.end]), _CONTEXT)
                self._print("\n")

        for number, sentence in enumerate(answer.sentences if documents else (), 1):
            if sentence.flagged and (support := sentence.support) and support.spans:
                how = "is contradicted by" if support.verdict == CONTRADICTED else "was judged by"
                self._print(f"Sentence {number} {how}:\n", "bold")
                quote(support.spans[:2])
            for cited in (each for each in sentence.citations if not each.holds):
                why = (
                    "names no document"
                    if cited.document is None
                    else f"cites {name(cited.document)}, which doesn't support it"
                )
                self._print(f"Sentence {number}: {cited.text} {why}.\n", _DOUBTFUL)
            if sentence.evidence is not None:
                self._print(f"Evidence for sentence {number}:", "bold")
                self._print("\n" if sentence.evidence else " none found\n")
                quote(sentence.evidence)

    def _expect(self, action: Action, threshold: float | None) -> None:
        self._notice = action.outcome == "withheld" and action.sentence == self._sentences
        if action.documents and threshold is not None:
            if self._sentences:
                self._levels |= {self._threshold, threshold}
            self._threshold = threshold

    def _token(self, token: Token) -> None:
        word = token.text.strip()
        if not word:
            self._space += token.text
            return
        before, _, after = token.text.partition(word)
        # A full stop's risk is about its whole sentence, whose score follows it anyway.
        shade = "" if STOPS.issuperset(word) else self._shade(token.risk)
        style = shade or (_CONTEXT if (token.grounding or 0) > _CLEARLY else "")
        space = self._space + before
        if style != self._style or "\n" in space:
            self._restyle("")
        self._print(space, self._style)
        self._restyle(style)
        self._print(word, style)
        self._space = after

    def _shade(self, risk: float) -> str:
        if risk > self._threshold:
            return _FLAGGED
        return _DOUBTFUL if risk > self._threshold / 2 else ""

    def _sentence(self, sentence: Sentence) -> None:
        self._restyle("")
        self._sentences += 1
        if self._notice:
            self._notice = False
            return
        if sentence.unchecked:
            self._print(f" (unchecked: {sentence.unchecked.replace('_', ' ')})", _DOUBTFUL)
            return
        risk, style = f"{sentence.risk:.2f}", "dim"
        if sentence.untested:
            risk, style = f"untested in {sentence.untested.language}", _DOUBTFUL
        if sentence.flagged:
            risk, style = f"{risk} !", "red"
        if sentence.support:
            self._judged, risk = True, f"{risk}, {sentence.support.verdict.replace('_', ' ')}"
        if sentence.grounding is None:
            self._print(f" ({risk})", style)
            return
        self._sourced = True
        self._print(f" (risk {risk}, ", style)
        self._print(*_source(sentence.grounding))
        self._print(")", style)

    def _restyle(self, style: str) -> None:
        if not self._coloured and (style == _FLAGGED) != (self._style == _FLAGGED):
            self._print("[[" if style == _FLAGGED else "]]")
        self._style = style

    def _switch_thinking(self, thinking: bool) -> None:
        if thinking != self._thinking:
            self._print("Thinking (not scored): " if thinking else "\n\n", "dim")
        self._thinking = thinking

    def _print(self, text: str, style: str = "") -> None:
        # `out` would expand tabs and wrap lines; a style's own rendering leaves the text alone.
        text = printable(text)
        if style and self._coloured:
            text = self._console.get_style(style).render(text)
        self._console.file.write(text)
        self._console.file.flush()


def quoted(text: str, longest: int = _QUOTED) -> str:
    text = " ".join(text.split())
    return f"{text[:longest]}…" if len(text) > longest else text


def describe(action: Action, before: Sequence[Action], after: Sequence[Action]) -> str:
    """A sentence is numbered as it is shown, where one notice stands for a run of withheld ones."""

    def withhold(others: Sequence[Action]) -> bool:
        return any((a.sentence, a.outcome) == (action.sentence, "withheld") for a in others)

    risk, count = f"{action.risk:.2f}", len(action.documents)
    if action.outcome == "withheld":
        why = "as it couldn't be checked" if action.unchecked else f"at a risk of {risk}"
        return f"the next one withheld, {why}." if withhold(before) else f"withheld, {why}."
    if action.outcome == "failed":
        return "the upstream failed when it was asked again."
    if withhold(after):
        return "found nothing good enough."
    if action.outcome == "steered":
        return "steered toward the context."
    if action.outcome == "kept":
        return "kept, as nothing better was found."
    passages = "passage" if count == 1 else "passages"
    how = f"from {count} found {passages}" if count else f"in {action.tries} tries"
    return f"rewritten {how}. At a risk of {risk}, it was: {' '.join(action.text.split())}"


def _source(grounding: float) -> tuple[str, str]:
    if grounding > _CLEARLY:
        return f"{grounding:.0%} from the context", _CONTEXT
    if grounding < 1 - _CLEARLY:
        return f"{1 - grounding:.0%} from memory", _MEMORY
    return f"{grounding:.0%} context and {1 - grounding:.0%} memory", ""


def _by_sentence(events: Iterable[Event | Action]) -> Iterator[Event | Action]:
    held: list[Token] = []
    for event in events:
        if isinstance(event, Token):
            held.append(event)
            continue
        yield from by_blame(held, [event] if isinstance(event, Sentence) else [])
        yield event
        held = []
    yield from held


def _by_word(events: Iterable[Event | Action]) -> Iterator[Event | Action]:
    """Join the tokens of a word or number, at the highest of their risks."""
    word = None
    for event in events:
        if word and isinstance(event, Token) and _LETTER.match(event.text):
            text, risk = word.text + event.text, max(word.risk, event.risk)
            event = Token(text, word.start, event.end, risk, event.grounding)
        elif word:
            yield word
        word = event if isinstance(event, Token) and _LETTER.match(event.text[-1:]) else None
        if word is None:
            yield event
    if word:
        yield word


def _place(event: Token | Sentence) -> float:
    """A sentence comes just after the token that holds its last character."""
    return event.start if isinstance(event, Token) else event.end - 0.5
