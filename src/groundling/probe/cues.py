"""What kind of word a token belongs to. Names and numbers carry most checkable claims."""

from enum import IntEnum


class Kind(IntEnum):
    MARK = 0  # punctuation or white space
    OPENING = 1  # a sentence's first word, whose capital says nothing
    NAME = 2
    NUMBER = 3
    WORD = 4


class Cues:
    """Follows one sentence, a token at a time, looking only back."""

    def __init__(self, opening: bool = True) -> None:
        self._opening = opening
        self._word = Kind.MARK  # the kind of the word that the text ends in

    def push(self, piece: str) -> tuple[Kind, bool]:
        """The token's kind, and whether it starts a word."""
        kind, starts = Kind.MARK, False
        for character in piece:
            if not character.isalnum():
                self._word = Kind.MARK
                continue
            if self._word is Kind.MARK:
                self._word, starts = self._kind_of(character), True
            kind = self._word
        return kind, starts

    def _kind_of(self, initial: str) -> Kind:
        if initial.isdigit():
            return Kind.NUMBER
        opening, self._opening = self._opening, False
        if not initial.isupper():
            return Kind.WORD
        return Kind.OPENING if opening else Kind.NAME
