"""A second opinion on a passage: does it support the false fact, and not the true one?"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from groundling.files.runs import Run
from groundling.lab.facts.fact import Fact
from groundling.lab.facts.writers import ChatModel, ChatPrompt
from groundling.text.words import yes_or_no

REASONS = (
    "critic: no verdict",
    "critic: doesn't support the false fact",
    "critic: supports the true fact",
)
_QUESTION = (
    "Text: {}\n\nStatement: {}\n\nDoes the text say what the statement says? Reply Yes or No."
)

Claim = tuple[Fact, str]  # a passage's fact, and a statement to hold against it


@dataclass(frozen=True)
class Critic:
    settings: dict[str, Any]
    supports: Callable[[Sequence[Claim], Run], Sequence[bool | None]]

    def rejections(self, facts: Sequence[Fact], run: Run) -> list[str | None]:
        claims = [(f, f.statement(name)) for f in facts for name in (f.false_object, f.true_object)]
        verdicts, reasons = self.supports(claims, run), []
        for false, true in zip(verdicts[::2], verdicts[1::2], strict=True):
            faults = None in (false, true), not false, true
            reasons.append(next((r for r, bad in zip(REASONS, faults, strict=True) if bad), None))
        return reasons


def llm_critic(writer: ChatModel) -> Critic:
    def supports(claims: Sequence[Claim], run: Run) -> list[bool | None]:
        requests = [
            ChatPrompt(f"the critic of {fact.place}", "", _QUESTION.format(fact.passage, statement))
            for fact, statement in claims
        ]
        replies = writer.write(requests, 4, run)
        return [yes_or_no(reply) if isinstance(reply, str) else None for reply in replies]

    return Critic(writer.settings, supports)


def local_critic(name: str, device: str, dtype: str) -> Critic:
    """Load a critic: an entailment model if its labels say so, otherwise a language model."""
    from groundling.engines.loading import exact_dtype, load_model
    from groundling.lab.facts.local import LocalModel
    from groundling.support.models.entailment import Entailment, is_entailment_model

    if not is_entailment_model(name):
        dtype = exact_dtype(name, device) if dtype == "auto" else dtype
        return llm_critic(LocalModel(load_model(name, device, dtype)))
    entails = Entailment(name, device)
    return Critic(
        {"model": name}, lambda claims, _: entails([(f.passage or "", text) for f, text in claims])
    )
