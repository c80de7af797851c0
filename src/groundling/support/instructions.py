"""Tell a prompt's instructions from its documents, a sentence at a time, by what it means."""

from functools import cache, lru_cache
from pathlib import Path

import safetensors.torch

from groundling.probes.heads import Network
from groundling.support.inlined import Instructs
from groundling.support.models.embedding import SentenceEncoder

SHIPPED, HEAD = Path(__file__).with_name("instructions.safetensors"), "instructs"
LONGEST = 300  # characters of a sentence that are read


@cache
def instructs_by(encoder: SentenceEncoder) -> Instructs:
    """An app sends the same system prompt each time, so its sentences are remembered."""
    network = Network.named(safetensors.torch.load_file(SHIPPED), HEAD)

    @lru_cache(4096)
    def instructs(sentence: str) -> float:
        return float(network(encoder(sentence)))

    return lambda sentence: instructs(sentence[:LONGEST])
