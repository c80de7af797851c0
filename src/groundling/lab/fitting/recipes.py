"""The ways of fitting a probe: which text is labelled, what is read, and which head is trained."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from groundling.engines.base import Engine
from groundling.engines.readings import Layer
from groundling.errors import InputError
from groundling.probes.features import DOUBTS, POOLINGS, WORDS, Features


@dataclass(frozen=True)
class Recipe:
    name: str
    source: str  # how articles are labelled: continuations or splices
    pooling: str  # or "auto", for the best on validation data
    head: str
    eighths: tuple[int, ...] = (8,)  # the blocks to pick among, as eighths of the model's depth
    window: int | None = None  # tokens kept of a continuation; None keeps the whole sentence
    judged: int | None = None  # how many of those the label covers, unless the pooling is `words`
    questions: float = 0  # questions for each entity
    descriptions: float = 0  # sentences of long answers for each entity
    others: float = 0  # sentences of other models for each question, for the observer's head
    smalltalk: bool = False
    open_book: float = 0  # cases for each entity, for the context head
    contexts: float = 0  # answers with a context for each entity, for the grounding head
    mixed: bool = False  # its questions are of many sets, with later turns
    limit: int = 2000  # entities of Wikipedia


DEFAULT, ENTITIES = "default", "entities"
_ENTITIES = Recipe(
    ENTITIES,
    "continuations",
    WORDS,
    "linear",
    eighths=(4, 5, 6, 7),
    window=8,
    judged=5,  # enough for a year, where each digit is a token
    questions=0.5,
    open_book=0.75,
    smalltalk=True,
    contexts=0.5,
)
RECIPES = {
    recipe.name: recipe
    for recipe in (
        replace(
            _ENTITIES,
            name=DEFAULT,
            pooling=DOUBTS,
            eighths=(5, 6, 7),
            questions=4,
            descriptions=0.5,
            others=0.25,
            mixed=True,
            limit=500,
        ),
        _ENTITIES,
        Recipe("mind-paper", "continuations", "last", "mlp"),
        Recipe("mind-code", "splices", "mind-code", "mlp"),
    )
}


def find_recipe(name: str, pooling: str | None = None, head: str | None = None) -> Recipe:
    """Return a recipe by name, with another pooling or head if the user chose one."""
    choices = {
        "recipe": list(RECIPES),
        "pooling": [DOUBTS, *POOLINGS, "auto"],
        "head": ["linear", "mlp"],
    }
    for what, chosen in zip(choices, (name, pooling, head), strict=True):
        if chosen is not None and chosen not in choices[what]:
            raise InputError(f"Unknown {what} {chosen!r}. Use one of: {', '.join(choices[what])}.")
    recipe = RECIPES[name]
    if (pooling, head) == (DOUBTS, "mlp") or (pooling == DOUBTS and not recipe.mixed):
        raise InputError(
            f"The pooling `{DOUBTS}` is linear, and goes with the default recipe only."
        )
    if recipe.mixed and (head == "mlp" or pooling not in (None, DOUBTS)):
        recipe = replace(recipe, pooling=WORDS, eighths=_ENTITIES.eighths)
    return replace(recipe, pooling=pooling or recipe.pooling, head=head or recipe.head)


def stored_layers(recipe: Recipe, model: Engine, chosen: Sequence[int]) -> list[Layer]:
    """Return the layers that a run stores: those of every published pooling, and those to try."""
    tried = _blocks(_ENTITIES if recipe.mixed else recipe, model.depth)
    blocks = sorted({1, model.depth, *tried, *chosen})
    layers: list[Layer] = [*blocks, "mean"]
    return list(filter(model.shows, layers))


def candidates(recipe: Recipe, model: Engine, chosen: Sequence[int]) -> list[Features]:
    """Return the features to pick among, of those that the model's engine can give."""
    depth = model.depth
    if outside := [block for block in chosen if not 1 <= block <= depth]:
        raise InputError(f"There is no block {outside[0]}. Give --layers from 1 to {depth}.")
    automatic = recipe.pooling == "auto"
    blocks = chosen or sorted({*_blocks(recipe, depth), *([depth] if automatic else [])})
    model.require_layers(chosen)
    blocks = shown_blocks(model, blocks)
    distinct = {}  # some poolings don't depend on the block
    named = WORDS if recipe.pooling == DOUBTS else recipe.pooling  # for the heads beside risk
    for pooling in POOLINGS if automatic else [named]:
        for block in blocks:
            features = Features.of(pooling, block)
            distinct[pooling, *features.layers] = features
    if not (shown := [each for each in distinct.values() if all(map(model.shows, each.layers))]):
        model.require_layers(features.layers)
    return shown


def grounding_blocks(depth: int, stored: Sequence[Layer]) -> list[int]:
    """Return the blocks that the grounding head picks among."""
    return [b for b in dict.fromkeys(_blocks(_ENTITIES, depth)) if b in stored] or [depth]


def _blocks(recipe: Recipe, depth: int) -> list[int]:
    return [block_at(depth, eighths) for eighths in recipe.eighths]


def shown_blocks(model: Engine, blocks: Iterable[int]) -> list[int]:
    """Return the blocks that the model's engine exposes, or else the last, which all do."""
    return list(filter(model.shows, blocks)) or [model.depth]


def block_at(depth: int, eighths: int) -> int:
    return max(1, round(depth * eighths / 8))
