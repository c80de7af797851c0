"""The ways of fitting a probe: which text is labelled, what is read, and which head is trained."""

from dataclasses import dataclass

from groundling.errors import InputError
from groundling.models.readings import Layer


@dataclass(frozen=True)
class Recipe:
    name: str
    source: str  # how articles are labelled: continuations or splices
    window: int | None  # tokens read of a continuation; None reads to the sentence's end
    questions: float  # ParaRel questions for each entity
    pooling: str | None  # None picks the best on validation data
    head: str


RECIPES = {
    recipe.name: recipe
    for recipe in (
        Recipe("default", "continuations", window=8, questions=0.8, pooling=None, head="linear"),
        Recipe("mind-paper", "continuations", window=None, questions=0, pooling="last", head="mlp"),
        Recipe("mind-code", "splices", window=None, questions=0, pooling="mind-code", head="mlp"),
    )
}


def find_recipe(name: str) -> Recipe:
    if name not in RECIPES:
        raise InputError(f"Unknown recipe {name!r}. Use one of: {', '.join(RECIPES)}.")
    return RECIPES[name]


def upper_middle(depth: int) -> list[int]:
    """The blocks among which the default recipe picks."""
    return sorted({max(1, round(depth * eighths / 8)) for eighths in (4, 5, 6, 7)})


def stored_layers(recipe: Recipe, depth: int, extra: list[int]) -> list[Layer]:
    """What a run keeps of each token: enough for every published pooling, and the recipe's own."""
    blocks = {1, depth, *extra, *(upper_middle(depth) if recipe.pooling is None else ())}
    return [*sorted(blocks), "mean"]
