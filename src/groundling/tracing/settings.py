"""The options of a trace. This imports no torch, so that bad flags are refused at once."""

import math
from dataclasses import dataclass
from typing import TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray

from groundling import defaults
from groundling.conversation import valid_text
from groundling.errors import InputError
from groundling.text.mentions import find_mentions

Mask = str | ArrayLike  # a name, or [layers, tokens], or [masks, layers, tokens]
MASKS = ("columns", "states", "patches")


class TraceOptions(TypedDict, total=False):
    """The flags of `groundling trace`. `patch` and `stride` are (layers, tokens)."""

    patch: tuple[int, int] | None
    stride: tuple[int, int] | None
    corruption: str  # token or noise
    corrupt_token: str | None
    noise: float | None
    draws: int
    chat: bool | None
    seed: int
    memory: int


@dataclass(frozen=True)
class Patches:
    """Masks of `size` layers by tokens, moved by `stride`. The default is single states."""

    size: tuple[int, int] = (1, 1)
    stride: tuple[int, int] = (1, 1)

    def spans(self, depth: int, tokens: int) -> tuple[list[tuple[int, int]], list[tuple[int, int]]]:
        """Return the masks' spans of layers, and their spans of tokens."""
        layers = _spans(depth, self.size[0], self.stride[0])
        return layers, _spans(tokens, self.size[1], self.stride[1])


@dataclass(frozen=True)
class TraceSettings:
    chat: bool | None = None  # None: only for a query that is a question
    token: str | None = None  # replaces the subject's tokens; None for the end-of-sequence token
    draws: int = 0  # of Gaussian noise, which then corrupts instead
    noise: float | None = None  # its standard deviation; None for three times the embeddings'
    seed: int = 0
    patches: Patches | None = None
    memory: int = defaults.TRACE_MEMORY  # megabytes


def trace_settings(mask: Mask | None, **options: Unpack[TraceOptions]) -> TraceSettings:
    if unknown := sorted(options.keys() - TraceOptions.__annotations__.keys()):
        raise TypeError(f"Tracing has no option {unknown[0]!r}.")
    noise, token = options.get("noise"), options.get("corrupt_token")
    kind, draws = options.get("corruption", "token"), options.get("draws", defaults.DRAWS)
    patch, stride = options.get("patch"), options.get("stride")
    noisy = kind == "noise" or noise is not None
    name = mask if isinstance(mask, str) else ""
    if mask is None and (patch or stride):
        name = "patches"
    if kind not in ("token", "noise"):
        raise InputError("The corruption is token or noise.")
    if noise is not None and not 0 < noise < math.inf:
        raise InputError("--noise is a standard deviation above 0, such as 0.1.")
    if noisy and token is not None:
        raise InputError("Corrupt with noise or with --corrupt-token, not both.")
    if min(draws, *patch or [1], *stride or [1]) < 1:
        raise InputError("--draws, --patch and --stride count from 1.")
    if name not in (*MASKS, ""):
        raise InputError(f"A mask is an array, or one of: {', '.join(MASKS)}.")
    if (patch or stride) and name != "patches":
        raise InputError("--patch and --stride go with --mask patches.")
    patches = {"states": Patches(), "patches": Patches(patch or (5, 1), stride or (1, 1))}.get(name)
    chat, seed = options.get("chat"), options.get("seed", 0)
    memory = options.get("memory", defaults.TRACE_MEMORY)
    return TraceSettings(chat, token, draws if noisy else 0, noise, seed, patches, memory)


def user_masks(mask: Mask | None, depth: int, tokens: int) -> NDArray[np.bool_]:
    """Validate the user's mask arrays, and return them as [masks, layers, tokens]."""
    if mask is None or isinstance(mask, str):
        return np.zeros((0, depth, tokens), bool)
    try:
        found = np.asarray(mask, float)
    except (TypeError, ValueError):
        raise InputError("A mask is a name, or an array of 0 and 1 on the CPU.") from None
    if found.shape[-2:] != (depth, tokens) or found.ndim > 3:
        raise InputError(
            f"The mask has the shape {found.shape}, and this trace needs ({depth}, {tokens}): "
            "layers by tokens, from the subject's first to the prompt's last."
        )
    if not np.isin(found, (0, 1)).all():
        raise InputError("A mask holds only 0 and 1, or False and True.")
    return found.astype(bool).reshape(-1, depth, tokens)


def locate_subject(query: str, subject: str) -> tuple[int, int]:
    if not valid_text(subject, "The subject").strip():
        raise InputError("The subject is empty. Name the words of the query that it is about.")
    spans = find_mentions(valid_text(query, "The query"), subject)
    if not spans:
        raise InputError(
            f"The subject {subject!r} isn't in the query {query!r}. Give it as it stands there."
        )
    if len(spans) > 1:
        raise InputError(
            f"The subject {subject!r} is in the query {len(spans)} times, so corrupting one "
            "wouldn't hide it. Reword the query, or give more words of the subject."
        )
    return spans[0]


def _spans(length: int, size: int, stride: int) -> list[tuple[int, int]]:
    """Return windows of `size`, up to the first that reaches the end, which may be shorter."""
    starts = range(0, min(length, max(length - size, 0) + stride), stride)
    return [(start, min(start + size, length)) for start in starts]
