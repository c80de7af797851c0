"""Matrix products with both sides in int8. A kernel's first argument is the number of its task."""

from collections.abc import Iterator, Sequence
from itertools import pairwise, product

from groundling.engines.int8.kernels.cpu import target
from groundling.engines.int8.kernels.language import (
    LANES,
    Pointer,
    Register,
    Variable,
    exp,
    float_intrinsic,
    floats,
    fma,
    loop,
    maximum,
    minimum,
    pointer,
    scratch,
    when,
    zeros,
)

MIXED = 64  # inputs that a Hadamard transform mixes, so that no single one sets the scale
PANEL = 2 * LANES  # outputs whose weights lie together
BAND = 96  # rows of a task
OFFSET = 128  # added to each weight, since x86 multiplies unsigned bytes by signed ones
_AHEAD = 4096  # bytes of weights that are fetched early


def quantise(
    row: Register,
    states: Register,
    width: Register,
    gains: Register,
    epsilon: Register,
    out: Register,
    about: Register,
) -> None:
    """Round a row, after its gains and the transform; with an `epsilon`, after an RMS norm too.

    states [rows, width] -> out [rows, width] i8, about [rows, 2]: the scale, and the offset's sum
    """
    given, mixed = floats(states) + row * width, scratch(width)
    peak = Variable(zeros())
    for start in loop(width, MIXED):
        places = [start + at for at in range(0, MIXED, LANES)]
        parts = _hadamard([given.vector(at) * floats(gains).vector(at) for at in places])
        for at, part in zip(places, parts, strict=True):
            mixed[at] = part
            peak.value = maximum(peak.value, float_intrinsic("fabs", part))
    step, total = maximum(peak.value.reduced(maximum), 1e-30) / 127, Variable(zeros())
    inverse = (step / step / step).spread()
    for at in loop(width, LANES):
        rounded = float_intrinsic("rint", mixed.vector(at) * inverse)
        pointer("i8", out)[row * width + at] = rounded.cast("fptosi", "i32").cast("trunc", "i8")
        total.value += rounded
    whole = total.value.total()
    scale = Variable(fma(whole, 0, step))  # NaN if any input overflowed
    with when(epsilon > 0):
        scale.value /= root_mean_square(given, width, floats(epsilon)[0])
    floats(about)[row * 2] = scale.value
    pointer("i32", about)[row * 2 + 1] = whole.cast("fptosi", "i32") * OFFSET


def _hadamard(parts: list[Register]) -> list[Register]:
    for distance in 1, 2, 4, 8:
        signs = ", ".join(f"float {-1.0 if lane & distance else 1.0}" for lane in range(LANES))
        parts = [
            fma(p, Register("float", LANES, f"<{signs}>"), p.partners(distance)) for p in parts
        ]
    for _ in range(2):
        a, b, c, d = parts
        parts = [a + b, c + d, a - b, c - d]
    return parts


def root_mean_square(values: Pointer, size: Register, epsilon: Register) -> Register:
    squares = Variable(zeros())
    for at in loop(size, LANES):
        squares.value = fma(part := values.vector(at), part, squares.value)
    return float_intrinsic("sqrt", squares.value.total() / size.cast("sitofp", "float") + epsilon)


def multiply(
    task: Register,
    inputs: Register,
    about: Register,
    rows: Register,
    width: Register,
    weights: Register,
    scales: Register,
    bias: Register,
    columns: Register,
    out: Register,
    adds: Register,
) -> None:
    """Multiply a band of quantised rows by a panel of weights, [width / 4, panel, 4] u8."""
    cpu, bands = target.get(), (rows + (BAND - 1)) // BAND
    column, first = task // bands * PANEL, task % bands * BAND
    panel, end = pointer("i8", weights) + column * width, minimum(first + BAND, rows)
    for top in loop(end, cpu.heights[-1], first):
        for height in branch_by_height(minimum(end - top, cpu.heights[-1]), cpu.heights):
            own = [minimum(top + n, end - 1) for n in range(height)]
            lines = [pointer("i32", inputs + row * width) for row in own]
            sums = [[Variable(zeros("i32")) for _ in range(0, PANEL, LANES)] for _ in own]
            for at in loop(width // 4):
                places = [at * (4 * PANEL) + 4 * n for n in range(0, PANEL, LANES)]
                parts = [panel.vector(place, 4 * LANES) for place in places]
                for place in places:
                    panel.prefetch(place + _AHEAD)
                for n, m in product(range(height), range(len(parts))):
                    sums[n][m].value = cpu.dot(sums[n][m].value, parts[m], lines[n][at])
            for n, row in enumerate(own):
                with when(top + n < end):
                    scale, offset = floats(about)[row * 2], pointer("i32", about)[row * 2 + 1]
                    into = floats(out) + row * columns
                    for m, found in enumerate(sums[n]):
                        at = column + m * LANES
                        whole = found.value - offset if cpu.keeps_offset else found.value
                        exact = whole.cast("sitofp", "float") * scale
                        value = fma(exact, floats(scales).vector(at), floats(bias).vector(at))
                        result = Variable(value)
                        with when(adds > 0):
                            result.value += into.vector(at)
                        into[at] = result.value


def branch_by_height(rows: Register, heights: Sequence[int]) -> Iterator[int]:
    """Emit a branch for each height. At run time, the lowest that holds the rows is taken."""
    for lower, height in pairwise([0, *heights]):
        with when((rows > lower) & (rows < height + 1)):
            yield height


def gate(row: Register, both: Register, width: Register, out: Register) -> None:
    """Apply SwiGLU. both [rows, 2 * width] -> out [rows, width]"""
    gates = floats(both) + row * width * 2
    for at in loop(width, LANES):
        opening = gates.vector(at)
        floats(out)[row * width + at] = opening / (exp(opening * -1) + 1) * gates.vector(width + at)


def add(
    row: Register,
    states: Register,
    width: Register,
    out: Register,
    stride: Register,
    column: Register,
) -> None:
    into = floats(out) + (row * stride + column)
    for at in loop(width, LANES):
        into[at] = into.vector(at) + floats(states).vector(row * width + at)
