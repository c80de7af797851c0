"""Load the verifier's network from the hub: in int8 where the kernels are fast, else in float32."""

import logging
from pathlib import Path

import torch
from torch import Tensor

from groundling.engines.hub import download, explained, revision_of
from groundling.engines.int8.kernels.cpu import this_cpu
from groundling.engines.int8.kernels.program import can_compile
from groundling.engines.int8.matrix import Int8Linear, Matrix
from groundling.engines.int8.store import Conversion
from groundling.errors import ModelError
from groundling.json_values import Row
from groundling.support.adapter import Adapter
from groundling.support.models.deberta import (
    Deberta,
    Linear,
    LinearMaker,
    plain_linear,
    read_weights,
)
from groundling.support.models.reader import Layout, Reader, ReaderHeads

logger = logging.getLogger(__name__)

_WEIGHTS = "model.safetensors"
_MOST_DRIFT = 0.05  # of a trial product in int8, as a share of its length


def untuned_reader(
    layout: Layout, device: torch.device, make: LinearMaker = plain_linear
) -> Reader:
    with explained(layout.model):
        weights = hub_file(layout.model, _WEIGHTS)
        return _reader(Deberta(weights, *read_weights(weights, device, make)), layout)


def tuned_reader(adapter: Adapter, device: torch.device) -> Reader:
    def adapted(name: str, weight: Tensor, bias: Tensor) -> Linear:
        return plain_linear(name, adapter.adapted(name, weight), bias)

    if device.type == "cpu" and _trusts_int8():
        with explained(adapter.layout.model):
            reader = _reader(_in_int8(adapter), adapter.layout)
    else:
        reader = untuned_reader(adapter.layout, device, adapted)
    reader.heads.load_state_dict(adapter.heads)
    return reader


def hub_file(model: str, name: str) -> Path:
    if not (path := download(model, name)):
        raise ModelError(f"Can't download {name} of {model}, which the verifier needs.")
    return path


def _reader(model: Deberta, layout: Layout) -> Reader:
    return Reader(model, hub_file(layout.model, "tokenizer.json"), layout, ReaderHeads(model.width))


def _trusts_int8() -> bool:
    """Return whether the kernels are fast here, and agree with float32 on a trial product."""
    if not (this_cpu().is_fast and can_compile()):
        return False
    weight, states = torch.randn(2, 256, 256, generator=torch.Generator().manual_seed(0))
    exact = states @ weight.T
    if (Int8Linear.of(weight, None)(states) - exact).norm() <= _MOST_DRIFT * exact.norm():
        return True
    logger.warning("The int8 kernels disagree with float32, so the verifier reads in float32.")
    return False


def _in_int8(adapter: Adapter) -> Deberta:
    """Map the tuned model's conversion from the user's cache, making it first if need be."""
    weights = hub_file(model := adapter.layout.model, _WEIGHTS)
    source = f"{model}, tuned{adapter.training.get('for', '')}"  # so that a user's evicts no other
    store = Conversion(source, [revision_of(weights), adapter.checksum])
    if not (record := store.read()):
        logger.info("Converting the verifier to int8, once. It is kept in %s.", store.folder)
        record = store.keep(_converted(adapter, weights))
    arrays = record["arrays"]
    tensors = {name: torch.tensor(arrays[name]) for name in record["tensors"]}
    linears = {
        name: Int8Linear(Matrix(*(arrays[f"{name}.{field}"] for field in Matrix._fields)))
        for name in record["linears"]
    }
    return Deberta(weights, tensors, linears)


def _converted(adapter: Adapter, weights: Path) -> Row:
    def quantised(name: str, weight: Tensor, bias: Tensor) -> Matrix:
        return Matrix.of(adapter.adapted(name, weight), bias)

    tensors, matrices = read_weights(weights, torch.device("cpu"), quantised)
    arrays = {name: each.numpy() for name, each in tensors.items()}
    arrays |= {
        f"{n}.{field}": a for n, each in matrices.items() for field, a in each._asdict().items()
    }
    return {"arrays": arrays, "tensors": [*tensors], "linears": [*matrices]}
