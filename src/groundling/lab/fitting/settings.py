"""The flags of `groundling fit`."""

from dataclasses import dataclass, replace
from pathlib import Path

from groundling import defaults
from groundling.errors import InputError
from groundling.lab.fitting.recipes import Recipe
from groundling.probes.features import DOUBTS, WORDS

_MAX_QUESTIONS = 2400  # unless more are asked for; the easy ones have run out by then
_MAX_DESCRIPTIONS = 300


@dataclass(frozen=True)
class FitSettings:
    out: Path
    corpus: Path | None = None
    text_from: Path | None = None
    recipe: str = "default"
    pooling: str | None = None
    layers: tuple[int, ...] = ()
    head: str | None = None
    limit: int = 0  # 0 takes the recipe's
    questions: int | None = None
    open_book: int | None = None
    contexts: int | None = None
    risk_from: str | None = None
    minutes: float | None = None
    false_alarm_rate: float = defaults.FALSE_ALARM_RATE
    tagger: str = defaults.TAGGER
    seed: int = 0
    support: bool = False
    prompts: Path | None = None
    renew: str | None = None
    descriptions: int | None = None


def with_defaults(settings: FitSettings, recipe: Recipe) -> FitSettings:
    """Fill in the counts that follow from the recipe, and refuse flags that clash."""
    if not settings.limit:
        settings = replace(settings, limit=defaults.ENTITIES if settings.corpus else recipe.limit)
    if settings.questions is None:
        questions = round(recipe.questions * settings.limit)
        most = _MAX_QUESTIONS if recipe.mixed else questions
        settings = replace(settings, questions=min(questions, most))
    if settings.descriptions is None:
        descriptions = min(round(recipe.descriptions * settings.limit), _MAX_DESCRIPTIONS)
        settings = replace(settings, descriptions=descriptions)
    elif settings.descriptions and not recipe.mixed:
        raise InputError("--descriptions takes the default recipe.")
    if settings.prompts and (settings.text_from or settings.risk_from or not recipe.mixed):
        raise InputError("--prompts takes the default recipe, without --text-from or --risk-from.")
    if settings.renew:
        if settings.risk_from or settings.open_book or recipe.pooling != DOUBTS:
            raise InputError(
                "--renew takes the default pooling, without --risk-from or --open-book."
            )
        settings = replace(settings, open_book=0, contexts=settings.contexts or 0)
    if settings.open_book is None:
        share = recipe.open_book if recipe.pooling in (DOUBTS, WORDS, "auto") else 0
        settings = replace(settings, open_book=round(share * settings.limit))
    elif settings.open_book and recipe.pooling not in (DOUBTS, WORDS, "auto"):
        raise InputError(
            f"Only the poolings `{DOUBTS}` and `{WORDS}` have a head for contexts. "
            "Leave out --open-book."
        )
    if settings.contexts is None:
        contexts = 0 if settings.text_from else round(recipe.contexts * settings.limit)
        settings = replace(settings, contexts=contexts)
    if settings.text_from and (settings.contexts or settings.risk_from):
        raise InputError(
            "The grounding head needs the model's own answers, and --text-from gives another's. "
            "Fit with --text-from first, and then add the head with --risk-from."
        )
    if settings.risk_from and not (settings.contexts or settings.support):
        raise InputError(
            "--risk-from leaves nothing to train. Give --contexts above 0, or --support."
        )
    return settings
