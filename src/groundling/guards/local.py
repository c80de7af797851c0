"""Write an answer, under its guards if it has any. They act a sentence at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from groundling.answer import Action, Answer, Reasoning, Sentence
from groundling.conversation import as_documents
from groundling.engines.base import KVCache
from groundling.errors import InputError
from groundling.guards.settings import ABSTAIN, BEST_OF, GROUND, RETRIEVE, STOP, Guard
from groundling.guards.transcript import Transcript
from groundling.text.novelty import new_words, says_as_much, without_details
from groundling.text.words import content_words
from groundling.writers.local.candidate import Candidate, Ending, Segment
from groundling.writers.local.request import Emitted, Request
from groundling.writers.local.sampler import Sampler
from groundling.writers.local.sequence import ForwardRequest, decode

Writing = Iterator[list[ForwardRequest] | Emitted]

_SPARE = 24  # tokens that a candidate may take beyond twice the original's
_QUERY = 1000  # characters of the question
_ROOM = 32  # tokens that found documents must leave in the window, beyond the doubtful sentence


class Generation:
    """Yields what it needs read, and what is to be shown.

    `cache` holds the prompt, if that has been read for another answer.
    """

    def __init__(self, request: Request, cache: KVCache | None = None) -> None:
        sampler = Sampler(
            request.setup.model, request.prompt.ids, request.sampling, request.penalties
        )
        cache = cache or request.setup.prefixes.find(request.prompt.ids)
        self.candidate, self.transcript = Candidate(request, sampler, [cache]), Transcript()
        self._segment = Segment([], None)  # the one in hand
        self._asked = content_words(request.conversation.question)
        self._searches = 0
        self._withheld: set[str] = set()  # doubtful names and numbers

    def __iter__(self) -> Writing:
        request = self.candidate.request
        yield from self._guarded(request.guard) if request.guard else self._unguarded()
        request.setup.prefixes.keep(self.candidate.reads[0].cache)

    @property
    def answer(self) -> Answer:
        return self.transcript.answer(
            self.candidate.scorer, self.candidate.request.setup.model.name
        )

    def _unguarded(self) -> Writing:
        while not self.candidate.finished:
            yield from decode([self.candidate], lambda candidate: candidate.events)
            while self.candidate.events:
                yield from self.transcript.add(*self.candidate.events.popleft())

    def _guarded(self, guard: Guard) -> Writing:
        repairs = {RETRIEVE: self._retrieve, BEST_OF: self._best_of}
        while self.candidate.events or not self.candidate.finished:
            yield from self._next_segment()
            for kind, repair in repairs.items():
                is_due = self._segment.is_doubtful or (kind == RETRIEVE and self._segment.declines)
                if kind in guard.kinds and is_due and self._segment.tokens:
                    yield from repair(guard)
            if guard.kinds & {ABSTAIN, STOP} and (
                self._segment.is_doubtful or self._repeats_withheld
            ):
                yield from self._withhold(guard)
                continue
            if self._segment.sentence and any(step.steered for _, step in self._segment.tokens):
                yield from self._record(GROUND, "steered")
            yield from self.transcript.show(self._segment)

    def _next_segment(self) -> Writing:
        def is_thinking(candidate: Candidate) -> bool:
            return bool(candidate.events) and isinstance(candidate.events[0].event, Reasoning)

        candidate = self.candidate
        while not candidate.has_segment:
            yield from decode(
                [candidate], lambda candidate: candidate.has_segment or is_thinking(candidate)
            )
            while is_thinking(candidate):
                yield from self.transcript.add(*candidate.events.popleft())
        self._segment = candidate.take_segment()

    def _retrieve(self, guard: Guard) -> Writing:
        if self._searches == guard.searches:
            return
        self._searches += 1
        assert callable(guard.search)
        conversation = self.candidate.request.conversation
        # The sentence tells what is wanted, but its own names and numbers would mislead.
        topic = "" if self._segment.declines else without_details(self._segment.text, self._known)
        found = as_documents(guard.search(f"{conversation.question[-_QUERY:]} {topic}".rstrip()))
        request, found = self._adding([text for text in found if not conversation.holds(text)])
        if found:
            candidate = self.candidate.rewound(self._start, request)
            yield from decode([candidate], lambda candidate: candidate.has_segment)
            if (segment := candidate.take_segment()).sentence:
                yield from self._record(RETRIEVE, "rewritten", 1, found)
                self.candidate, self._segment = candidate, segment
                return
        yield from self._record(RETRIEVE, "kept", len(found[:1]))

    def _adding(self, found: list[str]) -> tuple[Request, list[str]]:
        """The request with as many of the documents as there is room for."""
        request = self.candidate.request
        model, needed = request.setup.model, len(self.candidate.steps) + _ROOM
        for count in range(len(found), 0, -1):
            conversation = request.conversation.adding(found[:count])
            prompt = model.tokenizer.encode_prompt(conversation)
            size = len(prompt.ids)
            if model.fits(size + needed) and size <= (request.longest_prompt or size):
                return replace(request, conversation=conversation, prompt=prompt), found[:count]
        return request, []

    def _best_of(self, guard: Guard) -> Writing:
        start, original = self._start, self._segment
        longest = start + 2 * len(original.tokens) + _SPARE
        rivals = [self.candidate.rewound(start, explores=True) for _ in range(guard.candidates)]
        yield from decode(
            rivals, lambda candidate: candidate.has_segment or len(candidate.steps) > longest
        )
        best, winner = original, None
        for candidate in rivals:
            segment = candidate.take_segment()
            cut_off = candidate.ending not in (None, Ending.NATURAL) and not candidate.events
            if (
                segment.sentence
                and best.sentence
                and segment.sentence.risk < best.sentence.risk
                and not cut_off
                and segment.text.strip() != original.text.strip()
                and says_as_much(segment.text, original.text, self._known)
            ):
                best, winner = segment, candidate
        yield from self._record(BEST_OF, "rewritten" if winner else "kept", len(rivals))
        if winner:  # what follows is chosen as the user asked, and not by exploring
            self._segment, end = best, best.tokens[-1][1].index + 1
            self.candidate = winner if winner.ending and not winner.events else winner.rewound(end)

    def _withhold(self, guard: Guard) -> Writing:
        yield from self._record(STOP if STOP in guard.kinds else ABSTAIN, "withheld")
        yield from self.transcript.withhold(self._segment, guard.notice.strip())
        if STOP in guard.kinds:
            self.candidate.stop()
            return
        # The model goes on from the sentence, and takes a name that it has written for a fact.
        request, tokens = self.candidate.request, [token for token, _ in self._segment.tokens]
        level = request.setup.level(bool(request.conversation.documents)) / 2
        risks = [token.risk for token in tokens for _ in token.text]
        self._withheld.update(
            word.folded
            for word in new_words(self._segment.text, self._known)
            if word.is_detail and not word.opens and max(risks[word.start : word.end]) > level
        )

    def _record(
        self, guard: str, outcome: str, tries: int = 0, documents: Sequence[str] = ()
    ) -> Iterator[Emitted]:
        sentence = self._segment.sentence
        assert isinstance(sentence, Sentence)
        action = Action(guard, outcome, 0, sentence.text, sentence.risk, tries, tuple(documents))
        return iter(self.transcript.add(action))

    @property
    def _repeats_withheld(self) -> bool:
        words = new_words(self._segment.text, ()) if self._segment.is_prose else []
        return any(word.is_detail and word.folded in self._withheld for word in words)

    @property
    def _known(self) -> set[str]:
        return self._asked | content_words(self.transcript.text)

    @property
    def _start(self) -> int:
        """The steps before the segment in hand."""
        return self._segment.tokens[0][1].index


def as_guard(guard: object) -> Guard | None:
    if isinstance(guard, str):
        return Guard(guard)
    if guard is None or isinstance(guard, Guard):
        return guard
    raise InputError("A guard is a name, such as 'abstain', or a groundling.Guard.")
