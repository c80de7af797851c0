"""Write an answer under its guards, whatever writes it.

Guards hold a sentence back until it is scored. They hold all the rest of an answer from its first
JSON value on, and a whole answer if its writer can repair it only by starting over.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Generic, TypeVar

from groundling.answer import Action, Answer, Sentence
from groundling.conversation import as_documents
from groundling.errors import InputError
from groundling.guards.settings import ABSTAIN, BEST_OF, GROUND, RETRIEVE, STOP, Guard
from groundling.guards.transcript import Transcript
from groundling.probes.heads import answer_risk
from groundling.text.novelty import new_words, says_as_much, without_details
from groundling.text.words import content_words
from groundling.writers.events import Draft, Emitted, Ending, Segment, Wait

D = TypeVar("D", bound=Draft)
Writing = Iterator[Wait | Emitted]

_QUERY = 1000  # characters of the question that are searched for


class Generation(Generic[D]):
    """Yields what its draft waits for, and what is to be shown. It does no input or output."""

    def __init__(self, draft: D, guard: Guard | None = None) -> None:
        self._kinds = guard.kinds if guard else frozenset()
        if GROUND in self._kinds and not draft.can_be_steered:
            raise InputError("The guard ground needs the model's logits, which no upstream gives.")
        self.draft, self._guard, self.transcript = draft, guard, Transcript()
        self.was_stopped = self.withheld_data = False
        self._holds_all = draft.starts_over and bool(self._kinds & {RETRIEVE, BEST_OF})
        self._held: list[Segment] = []
        self._thoughts: list[Emitted] = []  # that came with what is held
        self._repairs: list[tuple[int, Action]] = []  # each with its segment's place in `_held`
        self._searches = 0
        self._withheld_words: set[str] = set()  # doubtful names and numbers

    def __iter__(self) -> Writing:
        yield from self._guarded(self._guard) if self._guard else self._unguarded()
        self.draft.close()

    @property
    def answer(self) -> Answer:
        return self.transcript.answer(self.draft.scorer, self.draft.writer)

    def _unguarded(self) -> Writing:
        draft = self.draft
        while draft.events or not draft.finished:
            yield from draft.write([draft], lambda draft: draft.events)
            while draft.events:
                yield from self.transcript.add(*draft.events.take())
        if draft.failure:
            raise draft.failure

    def _guarded(self, guard: Guard) -> Writing:
        while self.draft.events or self.draft.failure or not self.draft.finished:
            yield from self._hold(guard)
            if RETRIEVE in self._kinds and (due := self._due(declines=True)) is not None:
                yield from self._retrieve(guard, due)
            if BEST_OF in self._kinds and (due := self._due()) is not None:
                yield from self._best_of(guard, due)
            yield from self._release(guard)

    def _has_enough(self, draft: D) -> bool:
        return draft.finished or (draft.events.sentences > 0 and not self._holds_all)

    def _take(self, draft: D, *, rest: bool = False) -> tuple[list[Segment], list[Emitted]]:
        """Take a draft's next sentence or all the rest, and the thinking that came with it."""
        thoughts: list[Emitted] = []
        segments = draft.events.take_sentence(thoughts)
        while draft.events and (rest or self._holds_all):
            segments += draft.events.take_sentence(thoughts)
        return segments, thoughts

    def _hold(self, guard: Guard) -> Writing:
        """Write until there is something to decide on. Thinking is shown as it comes."""
        draft = self.draft

        def shows_thinking(draft: D) -> bool:
            return draft.events.is_thinking and not self._holds_all

        while shows_thinking(draft) or not self._has_enough(draft):
            yield from draft.write([draft], lambda d: shows_thinking(d) or self._has_enough(d))
            while shows_thinking(draft):
                yield from self.transcript.add(*draft.events.take())
        is_complete = draft.events.sentences > 0 and not self._holds_all
        self._held, self._thoughts = self._take(draft)
        if guard.withholds and any(segment.is_data for segment in self._held):
            yield from draft.write([draft], lambda _: False)
            segments, thoughts = self._take(draft, rest=True)
            self._held, self._thoughts = self._held + segments, self._thoughts + thoughts
            is_complete = False
        if draft.failure and not is_complete:
            raise draft.failure

    def _due(self, *, declines: bool = False) -> int | None:
        """The place of the first held sentence that writing again might mend."""
        if not (self.draft.scorer.signals and self.draft.can_rewrite(self._held)):
            return None
        for place, each in enumerate(self._held):
            is_checked = each.is_prose and each.sentence and not each.sentence.unchecked
            if is_checked and (each.is_flagged or (declines and each.declines)):
                return place
        return None

    def _retrieve(self, guard: Guard, due: int) -> Writing:
        if self._searches == guard.searches:
            return
        self._searches += 1
        assert callable(guard.search)
        segment, conversation = self._held[due], self.draft.conversation
        # The sentence tells what is wanted, but its own names and numbers would mislead.
        topic = "" if segment.declines else without_details(segment.text, self._known)
        query = f"{conversation.question[-_QUERY:]} {topic}".rstrip()
        found = as_documents((yield from self.draft.call(partial(guard.search, query))))
        if found := [text for text in found if not conversation.holds(text)]:
            draft, found = self.draft.with_documents(self._held, found)
        if not found:
            self._record(due, RETRIEVE, "kept")
            return
        yield from draft.write([draft], self._has_enough)
        held, thoughts = self._take(draft)
        if draft.failure or not _sentences(held):
            self._record(due, RETRIEVE, "failed" if draft.failure else "kept", 1)
            return
        self._record(due, RETRIEVE, "rewritten", 1, found)
        self.draft, self._held, self._thoughts = draft, held, thoughts

    def _best_of(self, guard: Guard, due: int) -> Writing:
        rivals = self.draft.rivals(self._held, guard.candidates)
        yield from self.draft.write(rivals, self._has_enough)
        original, lowest, best = _text(self._held), _risk(self._held), None
        for rival in rivals:
            held, thoughts = self._take(rival)
            is_cut_off = rival.ending not in (None, Ending.NATURAL) and not rival.events
            if (
                _sentences(held)
                and not (rival.failure or is_cut_off)
                and _risk(held) < lowest
                and _text(held).strip() != original.strip()
                and says_as_much(_text(held), original, self._known)
            ):
                lowest, best = _risk(held), (rival, held, thoughts)
        outcome = "failed" if all(rival.failure for rival in rivals) else "kept"
        self._record(due, BEST_OF, "rewritten" if best else outcome, len(rivals))
        if best:
            winner, self._held, self._thoughts = best
            self.draft = winner.after(self._held)

    def _record(
        self, due: int, guard: str, outcome: str, tries: int = 0, documents: Sequence[str] = ()
    ) -> None:
        (sentence,) = _sentences([self._held[due]])
        action = Action(guard, outcome, 0, sentence.text, sentence.risk, tries, tuple(documents))
        self._repairs.append((due, action))

    def _release(self, guard: Guard) -> Iterator[Emitted]:
        """Show or withhold what is held. Data with one flagged value is withheld whole."""
        held, repairs, self._repairs = self._held, self._repairs, []
        has_bad_data = any(each.is_data and each.is_flagged for each in held)
        last = max((place for place, each in enumerate(held) if each.sentence), default=0)
        for thought in self._thoughts:
            yield from self.transcript.add(*thought)
        for place, segment in enumerate(held):
            if self.was_stopped and not (segment.is_data and self.withheld_data):
                break
            for due, action in repairs:
                if min(due, last) == place:
                    yield from self.transcript.add(action)
            if segment.is_data:
                is_doubtful = has_bad_data
            else:
                is_doubtful = segment.is_flagged or self._repeats_withheld(segment)
            if is_doubtful and guard.withholds:
                yield from self._withhold(guard, segment)
            else:
                yield from self._show(segment)

    def _show(self, segment: Segment) -> Iterator[Emitted]:
        sentence = segment.sentence
        if sentence and any(step and step.steered for _, step in segment.tokens):
            yield from self.transcript.add(
                Action(GROUND, "steered", 0, sentence.text, sentence.risk)
            )
        yield from self.transcript.show(segment)

    def _withhold(self, guard: Guard, segment: Segment) -> Iterator[Emitted]:
        kind, sentence = STOP if STOP in self._kinds else ABSTAIN, segment.sentence
        if sentence and (segment.is_prose or sentence.flagged):
            action = Action(
                kind, "withheld", 0, sentence.text, sentence.risk, unchecked=sentence.unchecked
            )
            yield from self.transcript.add(action)
        yield from self.transcript.withhold(segment, guard.notice.strip())
        self.withheld_data |= segment.is_data
        if kind == STOP:
            self.was_stopped = True
            self.draft.stop()
        elif segment.is_prose:
            self._remember_words(segment)

    def _remember_words(self, segment: Segment) -> None:
        """The writer goes on from a withheld sentence, and takes a name in it for a fact."""
        level = self.draft.scorer.level / 2
        risks = [token.risk for token, _ in segment.tokens for _ in token.text]
        self._withheld_words.update(
            word.folded
            for word in new_words(segment.text, self._known)
            if word.is_detail and not word.opens and max(risks[word.start : word.end]) > level
        )

    def _repeats_withheld(self, segment: Segment) -> bool:
        """Does it take up a withheld name or number, with no verdict of its own?"""
        if not (self._withheld_words and segment.sentence) or segment.sentence.support:
            return False
        words = new_words(segment.text, ())
        return any(word.is_detail and word.folded in self._withheld_words for word in words)

    @property
    def _known(self) -> set[str]:
        return content_words(self.draft.conversation.question) | content_words(self.transcript.text)


def _sentences(held: Sequence[Segment]) -> list[Sentence]:
    return [segment.sentence for segment in held if segment.sentence]


def _text(held: Sequence[Segment]) -> str:
    return "".join(segment.text for segment in held)


def _risk(held: Sequence[Segment]) -> float:
    return answer_risk([sentence.risk for sentence in _sentences(held)])
