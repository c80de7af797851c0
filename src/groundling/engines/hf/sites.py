"""The places in a block at which a state can be replaced. A block computes h = h_prev + a + m."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from torch import Tensor, nn

from groundling.engines.hf.hooks import in_this_thread, streams
from groundling.errors import ModelError

# Changes a module's output in place. It is given [rows * tokens, width], as OPT's MLP has it.
Edit = Callable[[Tensor], object]

# A state-space mixer stands where attention would: it is what carries one token to another.
_ATTENTION = ("self_attn", "attn", "attention", "self_attention", "linear_attn", "mixer", "conv")
_MLP = ("mlp", "feed_forward", "block_sparse_moe", "ffn", "fc2")


def find_sites(blocks: nn.ModuleList) -> dict[str, list[nn.Module]]:
    """Map `hidden`, `attn` and `mlp` to the module of each block that outputs that state.

    A kind that some block lacks is left out: Mamba has no MLP.
    """
    sites = {"hidden": list(blocks)}
    for kind, names in ("attn", _ATTENTION), ("mlp", _MLP):
        parts = [part for block in blocks if (part := _part(block, names)) is not None]
        if len(parts) == len(blocks):
            sites[kind] = parts
    return sites


def find_attention(blocks: nn.ModuleList) -> list[nn.Module]:
    """Return each block's attention module, or [] if some block lacks one."""
    parts = [part for block in blocks if (part := _child(block, _ATTENTION)) is not None]
    return parts if len(parts) == len(blocks) else []


def _child(block: nn.Module, names: tuple[str, ...]) -> nn.Module | None:
    children = dict(block.named_children())
    return next((children[name] for name in names if name in children), None)


def _part(block: nn.Module, names: tuple[str, ...]) -> nn.Module | None:
    part = _child(block, names)
    if part is not None and "residual" in inspect.signature(type(part).forward).parameters:
        # BLOOM and MPT add the residual inside the module, after its last projection.
        return [child for child in part.children() if any(True for _ in child.parameters())][-1]
    return part


@contextmanager
def editing(edits: Mapping[nn.Module, Edit]) -> Iterator[None]:
    """Apply each edit to its module's output, in the passes that this thread runs in the block."""
    unused = set(edits)

    def apply(edit: Edit, module: nn.Module, _inputs: Any, output: Any) -> Any:
        unused.discard(module)
        wrapped = isinstance(output, tuple | list)
        states = (output[0] if wrapped else output).contiguous()
        for stream in streams(states):
            edit(stream.view(-1, stream.shape[-1]))
        return (states, *output[1:]) if wrapped else states

    with ExitStack() as cleanup:
        for module, edit in edits.items():
            hook = in_this_thread(partial(apply, edit))
            cleanup.enter_context(module.register_forward_hook(hook))
        yield
    if unused:
        raise ModelError(
            f"The model ran without calling its {type(unused.pop()).__name__} module, so that "
            "state can't be traced. Load it without fused kernels, or choose another model."
        )
