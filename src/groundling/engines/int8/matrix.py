"""A matrix in int8, and a linear layer that multiplies by one.

Rounding a model's inputs as they are spoils its states, since a few are far larger than the rest.
So those hand some of their size to their weights (Xiao et al., 2023), and both sides go through
a Hadamard transform, which spreads what is left (Ashkboos et al., 2024). The product is unchanged.
"""

from copy import copy
from functools import reduce
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import pad

from groundling.engines.int8.kernels.products import (
    BAND,
    MIXED,
    OFFSET,
    PANEL,
    multiply,
    quantise,
)
from groundling.engines.int8.kernels.program import Argument, Program, Stage, aligned

Array = NDArray[Any]

_HADAMARD = reduce(np.kron, [np.array([[1, 1], [1, -1]], np.float32)] * (MIXED.bit_length() - 1))
_ROWS_AT_ONCE = 1024
_FLOOR = 0.3  # of the mean square; an input that is quiet in the sample may be loud elsewhere


class Matrix(NamedTuple):
    weights: Array  # [outputs / panel, inputs / 4, panel, 4]
    scales: Array  # [outputs], which are padded to whole panels
    bias: Array
    gains: Array  # [inputs], by which they are multiplied first

    @classmethod
    @torch.no_grad()
    def of(cls, weight: Tensor, bias: Tensor | None = None, inputs: Tensor | None = None) -> Self:
        """Quantise `weight`, [outputs, inputs], calibrated on `inputs`, a sample of rows."""
        width, spare = weight.shape[1], -len(weight) % PANEL
        gains = _gains(weight, inputs)
        packed = aligned((len(weight) + spare) // PANEL, width // 4, PANEL, 4, dtype=np.uint8)
        scales = []
        for start in range(0, len(weight), _ROWS_AT_ONCE):
            rows = weight[start : start + _ROWS_AT_ONCE] / gains
            rows = pad(rows, (0, 0, 0, -len(rows) % PANEL))
            mixed = (rows.reshape(-1, MIXED) @ torch.from_numpy(_HADAMARD)).view(-1, width)
            step = mixed.abs().amax(dim=1, keepdim=True).clamp(min=1e-30) / 127
            rounded = mixed.div_(step).round_().add_(OFFSET).to(torch.uint8)
            panels = rounded.view(torch.int32).view(-1, PANEL, width // 4).mT.contiguous()
            packed.view(np.int32)[start // PANEL :][: len(panels), ..., 0] = panels.numpy()
            scales.append(step[:, 0] / MIXED)
        bias = torch.zeros(len(weight)) if bias is None else bias.detach().float()
        return cls(packed, torch.cat(scales).numpy(), pad(bias, (0, spare)).numpy(), gains.numpy())

    def stages(
        self, source: str, out: str, rows: str, epsilon: Argument = 0, adds: bool = False
    ) -> list[Stage]:
        """Return the stages that multiply `source` by it. They need `workspace` and `counts`."""
        width, columns = len(self.gains), len(self.scales)
        own = self.weights, self.scales, self.bias, columns
        return [
            Stage(quantise, (rows, 1), [source, width, self.gains, epsilon, "rounded", "scales"]),
            Stage(
                multiply,
                (f"{rows} bands", columns // PANEL),
                ["rounded", "scales", rows, width, *own, out, int(adds)],
            ),
        ]


def workspace(rows: int, width: int) -> dict[str, Array]:
    return {"rounded": aligned(rows, width, dtype=np.int8), "scales": aligned(rows, 2)}


def counts(name: str, rows: int) -> dict[str, int]:
    return {name: rows, f"{name} bands": -(-rows // BAND)}


def _gains(weight: Tensor, inputs: Tensor | None) -> Tensor:
    """Return a factor for each input, with random signs so that the transform spreads patterns."""
    signs = torch.from_numpy(np.random.RandomState(0).choice([-1.0, 1.0], weight.shape[1])).float()
    if inputs is None:
        return signs
    squares = inputs.square()
    loudness = squares.mean(dim=1, keepdim=True).clamp(min=1e-30)
    squares = (squares * (9 * loudness.median() / loudness).clamp(max=1)).mean(dim=0)
    ratios = weight.square().mean(dim=0).clamp(min=1e-12) / (squares + _FLOOR * squares.mean())
    # In coarse steps, so that another machine's rounding gives the same weights.
    return signs * (ratios.log2() / 2).round().clamp(-60, 60).div(2).exp2()


class Int8Linear:
    def __init__(self, matrix: Matrix, outputs: int | None = None) -> None:
        """`outputs` is needed if they don't fill whole panels."""
        self._outputs, self._matrix = outputs, matrix
        self._program = Program(matrix.stages("given", "out", "rows"))

    @classmethod
    def of(cls, weight: Tensor, bias: Tensor | None) -> Self:
        return cls(Matrix.of(weight, bias), len(weight))

    def __call__(self, states: Tensor) -> Tensor:
        given = states.detach().reshape(-1, states.shape[-1]).float().contiguous().numpy()
        out = torch.empty(*states.shape[:-1], len(self._matrix.scales), dtype=torch.float32)
        arrays = {"given": given, "out": out.numpy(), **workspace(*given.shape)}
        self._program.run({**arrays, **counts("rows", len(given))})
        return out[..., : self._outputs]


def int8_twin(module: Any) -> Any:
    """Return a copy of a module whose linear layers multiply in int8. The hooks are shared."""
    twin = copy(module)
    twin._modules = {
        name: None if p is None else int8_twin(p) for name, p in module._modules.items()
    }
    is_transposed = type(module).__name__ == "Conv1D"  # GPT-2's linear layer
    if type(module) is nn.Linear or is_transposed:
        weight = module.weight.T if is_transposed else module.weight
        if not weight.shape[1] % MIXED:
            twin.forward = Int8Linear.of(weight, module.bias)
    return twin
