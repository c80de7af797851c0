"""Turn a short answer and its English question into a statement.

It needs no parser, as an entailment model forgives a clumsy order of words.
"""

import re
from collections.abc import Callable

from groundling.text.words import is_function_word

_BE = ("is", "are", "was", "were")
_MODALS = ("can", "could", "will", "would", "should", "must", "may")
_AUXILIARIES = (*_BE, "do", "does", "did", "has", "have", *_MODALS)
_PRONOUNS = ("i", "you", "he", "she", "it", "we", "they", "there")
_DETERMINERS = ("the", "a", "an", "my", "our", "your", "this", "that", "these", "any", "all")
_ASKING = re.compile(
    r"\b(?:(?P<count>how (?:many|much))|(?P<degree>how \w+)|(?P<place>where|when)|(?P<why>why)"
    r"|(?:what|which|who|whom|whose|how))\b",
    re.IGNORECASE,
)
_LONGEST = 240  # characters

Together = Callable[[str, str], bool]  # does the context have these two words side by side?


def last_question(message: str) -> str:
    """Return a message's last question, or else its last sentence."""
    parts = [p.strip() for p in re.split(r"(?<=[.!?])\s+|\n", message[-2000:]) if p.strip()] or [""]
    asked = next((part for part in parts[::-1] if part.endswith("?")), parts[-1])
    return re.sub(r"(?i)^(?:question|q|user): ", "", asked)[-_LONGEST:]


def has_auxiliary(text: str) -> bool:
    return any(word in _AUXILIARIES for word in text.lower().split())


def affirmed(question: str, yes: bool, together: Together) -> str | None:
    """Return the statement that a yes or a no makes; None if the question doesn't take them."""
    for clause in question, question.partition(", ")[2]:
        first, *rest = clause.rstrip("?").split() or [""]
        if first.lower() in _AUXILIARIES and len(rest) > 1:
            auxiliary = first.lower() if yes else f"{first.lower()} not"
            return _statement(_uninverted(auxiliary, rest, together))
    return None


def answered(question: str, answer: str, together: Together) -> str:
    """Return the question as a statement, with the answer in place of what it asks for."""
    answer, question = answer.rstrip(".!,;"), question.rstrip("?.!")
    if not (asks := _ASKING.search(question)):
        topic = re.sub(
            r"(?i)^(?:please )?(?:list|name|give|tell|show|state)(?: me)? ", "", question
        )
        return _statement([f"{topic}:", answer] if topic else [answer])
    before, after = question[: asks.start()].split(), question[asks.end() :].split()
    if asks["degree"] and asks["degree"].split()[1].lower() in _AUXILIARIES:
        after.insert(0, asks["degree"].split()[1])
    verb = next((at for at, word in enumerate(after[:4]) if word.lower() in _AUXILIARIES), None)
    if verb is None or len(before) > 1 or not (rest := after[verb + 1 :]):
        return _statement([*before, answer, *after])
    noun, auxiliary = after[:verb], after[verb].lower()
    has_subject = rest[0].lower() in (*_PRONOUNS, *_DETERMINERS) or not rest[0].islower()
    asks_for_subject = auxiliary in ("has", "have") or not has_subject
    if (
        asks_for_subject
        and auxiliary not in ("do", "does", "did")
        and not (asks["place"] or asks["degree"])
    ):
        return _statement([answer, *(noun if asks["count"] else []), auxiliary, *rest])
    bare = not is_function_word(answer.split()[0])
    lead = ["in" if asks["place"] else "because"] if bare and (asks["place"] or asks["why"]) else []
    predicate = [*before, *lead, answer, *(noun if asks["count"] and " " not in answer else [])]
    if auxiliary in _BE and not (asks["place"] or rest[-1].endswith(("ed", "ing"))):
        return _statement([*rest, auxiliary, *predicate])
    return _statement([*_uninverted(auxiliary, rest, together), *predicate])


def _uninverted(auxiliary: str, words: list[str], together: Together) -> list[str]:
    """Put the auxiliary after the subject, which is a name or a phrase that the context has."""
    if auxiliary in ("do", "does", "did"):
        return words
    end = 2 if words[0].lower() in _DETERMINERS else 1
    while words[0].lower() not in _PRONOUNS and end < len(words) - 1:
        word = words[end]
        if is_function_word(word) and word != "of" and words[end - 1] != "of":
            break
        goes_on = "of" in words[end - 1 : end + 1] or words[end - 1] in _DETERMINERS
        if word.islower() and not (goes_on or together(words[end - 1], word)):
            break
        end += 1
    return [*words[:end], auxiliary, *words[end:]]


def _statement(words: list[str]) -> str:
    text = " ".join(words)
    return f"{text[:1].upper()}{text[1:]}."
