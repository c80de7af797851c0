"""Write an answer under its guards, a sentence at a time.

A writer runs no model. It yields what it needs read, so that its caller can batch it with others.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace

from groundling.answer import Action, Answer, Event, Reasoning, Sentence
from groundling.engines.batching import Past, Read
from groundling.errors import InputError
from groundling.generation.sampler import Chooser
from groundling.generation.sequence import Ending, Order, Pen, Stretch
from groundling.generation.transcript import Transcript
from groundling.guard import ABSTAIN, BEST_OF, GROUND, RETRIEVE, STOP, Guard
from groundling.text.conversation import as_documents
from groundling.text.novelty import new_words, says_as_much, without_details
from groundling.text.words import content_words

Writing = Generator[list[Read] | Event | Action, None, None]

_SPARE = 24  # tokens that a candidate may take beyond twice the original's
_QUERY = 1000  # characters of the question
_ROOM = 32  # tokens that found documents must leave in the window, beyond the doubtful sentence


class Writer:
    """`past` is the prompt, if it has been read for another answer."""

    def __init__(self, order: Order, past: Past | None = None) -> None:
        chooser = Chooser(order.setup.model, order.prompt.ids, order.sampling, order.penalties)
        self.pen, self.transcript = Pen(order, chooser, [past] if past else []), Transcript()
        self._stretch = Stretch([], None)  # the one in hand
        self._asked = content_words(order.conversation.question)
        self._searches = 0
        self._withheld: set[str] = set()  # doubtful names and numbers

    def __iter__(self) -> Writing:
        if guard := self.pen.order.guard:
            return self._guarded(guard)
        return self._unguarded()

    @property
    def answer(self) -> Answer:
        return self.transcript.answer(self.pen.scorer, self.pen.order.setup.model.name)

    def _unguarded(self) -> Writing:
        while not self.pen.ending:
            yield from _advance([self.pen])
            while self.pen.events:
                yield from self.transcript.add(*self.pen.events.popleft())

    def _guarded(self, guard: Guard) -> Writing:
        repairs = {RETRIEVE: self._retrieve, BEST_OF: self._best_of}
        while self.pen.events or not self.pen.ending:
            yield from self._next_stretch()
            for kind, repair in repairs.items():
                if kind in guard.kinds and self._is_doubtful and self._stretch.tokens:
                    yield from repair(guard)
            if guard.kinds & {ABSTAIN, STOP} and (self._is_doubtful or self._repeats_withheld):
                yield from self._withhold(guard)
                continue
            if self._stretch.sentence and any(step.steered for _, step in self._stretch.tokens):
                yield from self._record(GROUND, "steered")
            yield from self.transcript.show(self._stretch)

    def _next_stretch(self) -> Writing:
        pen = self.pen
        while not pen.has_stretch:
            yield from _advance([pen])
            while pen.events and isinstance(pen.events[0][0], Reasoning):
                yield from self.transcript.add(*pen.events.popleft())
        self._stretch = pen.take_stretch()

    def _retrieve(self, guard: Guard) -> Writing:
        if self._searches == guard.searches:
            return
        self._searches += 1
        assert callable(guard.search)
        conversation = self.pen.order.conversation
        # The sentence tells what is wanted, but its own names and numbers would mislead.
        topic = without_details(self._stretch.text, self._known)
        found = as_documents(guard.search(f"{conversation.question[-_QUERY:]} {topic}"))
        order, found = self._adding([text for text in found if not conversation.holds(text)])
        if found:
            pen = self.pen.rewound(self._start, order)
            yield from _advance_until([pen], lambda pen: pen.has_stretch)
            if (stretch := pen.take_stretch()).sentence:
                yield from self._record(RETRIEVE, "rewritten", 1, found)
                self.pen, self._stretch = pen, stretch
                return
        yield from self._record(RETRIEVE, "kept", len(found[:1]))

    def _adding(self, found: list[str]) -> tuple[Order, list[str]]:
        """The order with as many of the documents as there is room for."""
        order = self.pen.order
        model, needed = order.setup.model, len(self.pen.steps) + _ROOM
        for count in range(len(found), 0, -1):
            conversation = order.conversation.adding(found[:count])
            prompt = model.codec.encode_prompt(conversation)
            size = len(prompt.ids)
            if model.fits(size + needed) and size <= (order.longest_prompt or size):
                return replace(order, conversation=conversation, prompt=prompt), found[:count]
        return order, []

    def _best_of(self, guard: Guard) -> Writing:
        start, original = self._start, self._stretch
        longest = start + 2 * len(original.tokens) + _SPARE
        pens = [self.pen.rewound(start, explores=True) for _ in range(guard.candidates)]
        yield from _advance_until(pens, lambda pen: pen.has_stretch or len(pen.steps) > longest)
        best, winner = original, None
        for pen in pens:
            stretch = pen.take_stretch()
            cut_off = pen.ending not in (None, Ending.NATURAL) and not pen.events
            if (
                stretch.sentence
                and best.sentence
                and stretch.sentence.risk < best.sentence.risk
                and not cut_off
                and stretch.text.strip() != original.text.strip()
                and says_as_much(stretch.text, original.text, self._known)
            ):
                best, winner = stretch, pen
        yield from self._record(BEST_OF, "rewritten" if winner else "kept", len(pens))
        if winner:  # what follows is chosen as the user asked, and not by exploring
            self._stretch, end = best, winner.steps.index(best.tokens[-1][1]) + 1
            self.pen = winner if winner.ending and not winner.events else winner.rewound(end)

    def _withhold(self, guard: Guard) -> Writing:
        yield from self._record(STOP if STOP in guard.kinds else ABSTAIN, "withheld")
        yield from self.transcript.withhold(self._stretch, guard.notice.strip())
        if STOP in guard.kinds:
            self.pen.events.clear()
            self.pen.ending = Ending.NATURAL
            return
        # The model goes on from the sentence, and takes a name that it has written for a fact.
        order, tokens = self.pen.order, [token for token, _ in self._stretch.tokens]
        level = order.setup.level(bool(order.conversation.documents)) / 2
        risks = [token.risk for token in tokens for _ in token.text]
        self._withheld.update(
            word.folded
            for word in new_words(self._stretch.text, self._known)
            if word.is_detail and not word.opens and max(risks[word.start : word.end]) > level
        )

    def _record(
        self, guard: str, outcome: str, tries: int = 0, documents: Sequence[str] = ()
    ) -> Iterator[Event | Action]:
        sentence = self._stretch.sentence
        assert isinstance(sentence, Sentence)
        action = Action(guard, outcome, 0, sentence.text, sentence.risk, tries, tuple(documents))
        return iter(self.transcript.add(action))

    @property
    def _is_doubtful(self) -> bool:
        return bool(self._stretch.sentence and self._stretch.sentence.flagged)

    @property
    def _repeats_withheld(self) -> bool:
        words = new_words(self._stretch.text, ()) if self._stretch.sentence else []
        return any(word.is_detail and word.folded in self._withheld for word in words)

    @property
    def _known(self) -> set[str]:
        return self._asked | content_words(self.transcript.text)

    @property
    def _start(self) -> int:
        """The steps before the stretch in hand."""
        return self.pen.steps.index(self._stretch.tokens[0][1])


def as_guard(guard: object) -> Guard | None:
    if isinstance(guard, str):
        return Guard(guard)
    if guard is None or isinstance(guard, Guard):
        return guard
    raise InputError("A guard is a name, such as 'abstain', or a groundling.Guard.")


def _advance(pens: Sequence[Pen]) -> Writing:
    yield [read for pen in pens for read in pen.reads]
    for pen in pens:
        pen.advance()


def _advance_until(pens: Sequence[Pen], is_done: Callable[[Pen], bool]) -> Writing:
    while going := [pen for pen in pens if not is_done(pen)]:
        yield from _advance(going)
