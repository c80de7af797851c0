"""Read a pass's attention weights, which fused kernels never compute."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import copy, deepcopy
from typing import Any

from torch import Tensor, nn

from groundling.engines.base import Attend
from groundling.engines.hf.hooks import in_this_thread
from groundling.errors import ModelError


def eager_copy(module: Any, configs: dict[int, Any]) -> Any:
    """Return a copy with eager attention, which shares the original's weights and hooks."""
    twin = copy(module)
    parts = module._modules.items()
    twin._modules = {name: None if p is None else eager_copy(p, configs) for name, p in parts}
    if hasattr(config := vars(module).get("config"), "_attn_implementation"):
        twin.config = deepcopy(config, configs)
        twin.config._attn_implementation = "eager"
    return twin


@contextmanager
def observe_attention(
    name: str, modules: Sequence[nn.Module], show: Attend, queries: int
) -> Iterator[None]:
    """Call `show` with each block's attention weights for the last `queries` tokens.

    Hooks hold one block's weights at a time, where `output_attentions` would keep them all.
    """
    hidden = ModelError(f"{name} doesn't show attention weights for every block.")

    def hook(_module: Any, _inputs: Any, output: Any) -> None:
        if not (isinstance(output, tuple) and isinstance(output[1], Tensor)):
            raise hidden
        show(output[1][0, :, -queries:].float())

    if not modules:
        raise hidden
    with ExitStack() as cleanup:
        for module in modules:
            cleanup.enter_context(module.register_forward_hook(in_this_thread(hook)))
        yield
