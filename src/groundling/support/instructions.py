"""Tell a prompt's instructions from its documents, a sentence at a time, by what it means."""

from functools import cache, lru_cache
from pathlib import Path
from zlib import crc32

import safetensors.torch
import torch
from torch import Tensor

from groundling.probes.heads import Network
from groundling.support.inlined import PLAINLY_INSTRUCTS, Instructs
from groundling.support.language import Language, language_of
from groundling.support.models.embedding import SentenceEncoder

SHIPPED = Path(__file__).with_name("instructions.safetensors")
HEAD, FOREIGN_HEAD = "instructs", "foreign"
LONGEST = 300  # characters of a sentence that are read
_BUCKETS = 2**14


def character_grams(sentence: str) -> Tensor:
    """Return a unit vector of a sentence's runs of characters. The encoder knows only English."""
    text, found = f"^{sentence.casefold()}$", torch.zeros(_BUCKETS)
    grams = (text[at : at + size] for size in range(1, 6) for at in range(len(text) - size + 1))
    found[[crc32(each.encode(errors="replace")) % _BUCKETS for each in grams]] = 1
    return found / found.norm()


@cache
def instructs_by(encoder: SentenceEncoder) -> Instructs:
    """An app sends the same system prompt each time, so its sentences are remembered."""
    tensors = safetensors.torch.load_file(SHIPPED)
    english, foreign = (Network.named(tensors, name) for name in (HEAD, FOREIGN_HEAD))

    @lru_cache(4096)
    def instructs(sentence: str) -> float:
        odds = float(english(encoder(sentence)))
        is_foreign = odds <= PLAINLY_INSTRUCTS and language_of(sentence) == Language.OTHER
        return float(foreign(character_grams(sentence))) if is_foreign else odds

    return lambda sentence: instructs(sentence[:LONGEST])
