"""Convert a transformers model to the decoder's arrays, and measure the error."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from importlib.resources import files
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from groundling.engines.base import Query
from groundling.engines.int8.decoder import Decoder, Shape
from groundling.engines.int8.kernels.products import MIXED
from groundling.engines.int8.matrix import Array, Matrix
from groundling.engines.int8.passes import PagedPasses

if TYPE_CHECKING:
    from groundling.engines.hf.engine import TransformersEngine

FAMILIES = "llama", "mistral", "qwen2", "qwen3", "smollm3"  # whose blocks are the decoder's
MOST_DRIFT = 0.1  # of the last states' length; SmolLM2's models have about 0.03
_STEADY_ROPE = "default", "linear", "llama3", "yarn"  # the others change with a text's length


def is_supported(model: "TransformersEngine") -> bool:
    """Return whether the int8 decoder can run this model."""
    config = model.config
    if model.architecture not in FAMILIES:
        return False
    attention: Any = model.blocks[0].self_attn
    sizes = config.hidden_size, config.intermediate_size, attention.head_dim
    return (
        not any(size % MIXED for size in sizes)
        and config.hidden_act == "silu"
        and config.rope_parameters["rope_type"] in _STEADY_ROPE
        and not getattr(config, "sliding_window", None)
        and not getattr(model.module, "peft_config", None)
        and not getattr(config, "quantization_config", None)
    )


def convert(model: "TransformersEngine") -> tuple[Shape, dict[str, Array], float]:
    """Return the model's shape, its int8 arrays, and their drift on a sample text.

    The drift is how far the last states move, as a share of their length.
    """
    text = files(__package__).joinpath("sample.txt").read_text("utf-8")
    ids = model.tokenizer.encode(text)[: model.window]
    query, inputs = Query(ids, len(ids)), dict[nn.Module, Tensor]()
    groups = [*(each for block in model.blocks for each in _groups(block)), _head(model)]
    with ExitStack() as hooks:
        for _, _, (first, *_) in groups:
            keep = first.register_forward_pre_hook(lambda m, x: inputs.__setitem__(m, x[0][0]))
            hooks.enter_context(keep)
        exact = model.forward([query], [model.depth]).states
    arrays = _stacked([(name, _matrix(norm, parts, inputs)) for name, norm, parts in groups])
    shape, arrays = _shape(model), arrays | _unquantised(model)
    found = PagedPasses(Decoder(shape, arrays), [model.depth], model.budget).run([query]).states
    drifts = (found - exact).norm(dim=-1) / exact.norm(dim=-1)
    return shape, arrays, float(drifts.mean().nan_to_num(1, 1))


_Group = tuple[str, Any, list[Any]]  # a matrix's name, the norm before it, and its linear layers


def _groups(block: Any) -> Iterator[_Group]:
    attention, mlp = block.self_attn, block.mlp
    yield "attention", block.input_layernorm, [attention.q_proj, attention.k_proj, attention.v_proj]
    yield "output", None, [attention.o_proj]
    yield "up", block.post_attention_layernorm, [mlp.gate_proj, mlp.up_proj]
    yield "down", None, [mlp.down_proj]


def _head(model: "TransformersEngine") -> _Group:
    return "head", model.final_norm, [model.module.get_output_embeddings()]


@torch.no_grad()
def _matrix(norm: Any, parts: list[Any], inputs: Mapping[nn.Module, Tensor]) -> Matrix:
    bias = None if parts[0].bias is None else torch.cat([part.bias for part in parts])
    matrix = Matrix.of(torch.cat([part.weight for part in parts]), bias, inputs[parts[0]])
    return matrix._replace(gains=matrix.gains * norm.weight.detach().numpy()) if norm else matrix


def _stacked(matrices: list[tuple[str, Matrix]]) -> dict[str, Array]:
    return {
        f"{name}.{field}": np.stack([getattr(each, field) for n, each in matrices if n == name])
        for name in dict(matrices)
        for field in Matrix._fields
    }


def _shape(model: "TransformersEngine") -> Shape:
    config = model.config
    attention: Any = model.blocks[0].self_attn
    return Shape(
        model.depth,
        model.width,
        config.intermediate_size,
        config.num_attention_heads,
        config.num_key_value_heads,
        attention.head_dim,
        model.vocabulary,
        config.rms_norm_eps,
        hasattr(attention, "q_norm"),
        float(model.module.model.rotary_emb.attention_scaling),
        [at for at, rotates in enumerate(getattr(config, "no_rope_layers", ())) if not rotates],
    )


def _unquantised(model: "TransformersEngine") -> dict[str, Array]:
    """Return the arrays that aren't quantised. Embeddings that came in bfloat16 stay so."""
    body = model.module.model
    halved = (embedding := body.embed_tokens.weight).bfloat16()
    found = {
        "embedding": halved.view(torch.int16)
        if torch.equal(halved.float(), embedding)
        else embedding,
        "frequencies": body.rotary_emb.inv_freq,
        "norm": body.norm.weight,
        "heads": torch.stack([_head_gains(block.self_attn) for block in body.layers]),
    }
    return {name: tensor.detach().numpy() for name, tensor in found.items()}


def _head_gains(attention: Any) -> Tensor:
    """Return the gains of the queries, with the scores' scale, and of the keys: [2, size]."""
    gains = torch.ones(2, attention.head_dim)
    if hasattr(attention, "q_norm"):
        gains = torch.stack([attention.q_norm.weight, attention.k_norm.weight])
    return gains * torch.tensor([[attention.scaling], [1]])
