"""What the kernels need to know of a processor."""

import sys
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, partial

from llvmlite import binding

from groundling.engines.int8.kernels.language import LANES, Register, call

# sums [lanes] i32, unsigned weights [4 * lanes] i8, four signed inputs as one i32 -> sums
Dot = Callable[[Register, Register, Register], Register]


def _vnni(sums: Register, weights: Register, inputs: Register) -> Register:
    inputs = inputs.spread(sums.lanes).cast("bitcast", "i8", weights.lanes)
    return call(f"x86.avx512.vpdpbusd.{32 * sums.lanes}", sums, sums, weights, inputs)


def _signed_dot(sums: Register, weights: Register, inputs: Register) -> Register:
    """Take the offset off the weights, since AVX2's product of bytes would saturate with it.

    That product wants one side unsigned, so the inputs hand their signs to the weights.
    """
    inputs = inputs.spread(sums.lanes).cast("bitcast", "i8", weights.lanes)
    sizes = call("x86.avx2.psign.b", inputs, inputs, inputs)
    signed = call("x86.avx2.psign.b", weights, weights + -128, inputs)
    ones = Register("i16", 2 * sums.lanes, f"<{', '.join(['i16 1'] * 2 * sums.lanes)}>")
    pairs = call("x86.avx2.pmadd.ub.sw", ones, sizes, signed)
    return sums + call("x86.avx2.pmadd.wd", sums, pairs, ones)


def _in_halves(dot: Dot, sums: Register, weights: Register, inputs: Register) -> Register:
    def half(value: Register, which: int) -> Register:
        return value.shuffled(range(which * value.lanes // 2, (which + 1) * value.lanes // 2))

    low, high = (dot(half(sums, which), half(weights, which), inputs) for which in (0, 1))
    return low.shuffled(range(LANES), high)


def _portable_dot(sums: Register, weights: Register, inputs: Register) -> Register:
    weights = weights.cast("bitcast", "i32", LANES)
    for shift in 0, 8, 16, 24:
        sums += (weights >> shift & 255) * (inputs << 24 - shift >> 24)
    return sums


@dataclass(frozen=True)
class Cpu:
    name: str
    features: tuple[str, ...]  # LLVM's names for what it must have
    dot: Dot
    heights: tuple[int, ...]  # how many rows a product may take at once, as registers allow
    vectors: int = 1  # that attention keeps for each of its rows
    keeps_offset: bool = True  # its sums are of the weights with their offset

    @property
    def is_fast(self) -> bool:
        """Whether int8 is known to be faster than float32 on this CPU and system."""
        return bool(self.features) and sys.platform == "linux"


_AVX2 = "avx2", "fma", "f16c"
_AVX512 = *_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512vnni"
CPUS = (  # the fastest first
    Cpu("avx512", _AVX512, _vnni, (1, 2, 4, 8, 12), 4),
    Cpu("avx-vnni", (*_AVX2, "avxvnni"), partial(_in_halves, _vnni), (1, 2, 3)),
    Cpu("avx2", _AVX2, partial(_in_halves, _signed_dot), (1, 2), keeps_offset=False),
    Cpu("any", (), _portable_dot, (1, 2)),
)
target = ContextVar[Cpu]("target")  # for which kernels are being written


@cache
def this_cpu() -> Cpu:
    has = binding.get_host_cpu_features()
    return next(cpu for cpu in CPUS if all(map(has.get, cpu.features)))
