"""Write LLVM's intermediate language in Python: each operation emits an instruction.

A Python loop is unrolled. `loop` and `when` are those of the compiled code.
"""

import inspect
import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import count
from typing import TypeAlias

LANES = 16  # of a vector; LLVM splits it where registers are narrower

Operand: TypeAlias = "Register | float"


@dataclass
class _Function:
    declarations: set[str]
    variables: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    numbers: Iterator[int] = field(default_factory=count)


_function = ContextVar[_Function]("function")


def _fresh() -> str:
    return f"v{next(_function.get().numbers)}"


def statement(text: str) -> None:
    _function.get().lines.append(text)


def emit(element: str, lanes: int, instruction: str) -> "Register":
    statement(f"%{(name := _fresh())} = {instruction}")
    return Register(element, lanes, f"%{name}")


def _type(element: str, lanes: int) -> str:
    return f"<{lanes} x {element}>" if lanes > 1 else element


def constant(number: float, element: str, lanes: int = 1) -> "Register":
    text = str(number)
    if element == "float":  # spelled as the bits of the double that equals it
        text = "0x" + struct.pack(">d", *struct.unpack("f", struct.pack("f", number))).hex()
    return Register(element, lanes, f"splat ({element} {text})" if lanes > 1 else text)


def indices(numbers: Iterable[int]) -> "Register":
    items = [f"i32 {number}" for number in numbers]
    return Register("i32", len(items), f"<{', '.join(items)}>")


def _operator(floats: str, integers: str) -> Callable[["Register", Operand], "Register"]:
    def apply(left: "Register", right: Operand) -> "Register":
        first, second = _alike(left, right)
        name = floats if first.element == "float" else integers
        element = "i1" if "cmp" in name else first.element
        return emit(element, first.lanes, f"{name} {first}, {second.name}")

    return apply


@dataclass(frozen=True)
class Register:
    element: str  # LLVM's name for its type
    lanes: int
    name: str

    __add__, __sub__ = _operator("fadd", "add"), _operator("fsub", "sub")
    __mul__, __truediv__ = _operator("fmul", "mul"), _operator("fdiv", "")
    __floordiv__, __mod__ = _operator("", "udiv"), _operator("", "urem")
    __lt__, __gt__ = _operator("fcmp olt", "icmp slt"), _operator("fcmp ogt", "icmp sgt")
    __lshift__, __rshift__ = _operator("", "shl"), _operator("", "ashr")
    __and__ = _operator("", "and")

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def type(self) -> str:
        return _type(self.element, self.lanes)

    def cast(self, how: str, element: str, lanes: int = 0) -> "Register":
        lanes = lanes or self.lanes
        return emit(element, lanes, f"{how} {self} to {_type(element, lanes)}")

    def spread(self, lanes: int = LANES) -> "Register":
        if self.lanes == lanes:
            return self
        first = f"insertelement {_type(self.element, lanes)} poison, {self}, i32 0"
        return emit(self.element, lanes, first).shuffled([0] * lanes)

    def shuffled(self, lanes: Iterable[int], second: "Register | None" = None) -> "Register":
        order = indices(lanes)
        return emit(self.element, order.lanes, f"shufflevector {self}, {second or self}, {order}")

    def lane(self, index: int) -> "Register":
        return emit(self.element, 1, f"extractelement {self}, i32 {index}")

    def partners(self, distance: int) -> "Register":
        """Swap each lane with the one `distance` away, as a butterfly step does."""
        return self.shuffled(lane ^ distance for lane in range(self.lanes))

    def reduced(self, combine: Callable[["Register", "Register"], "Register"]) -> "Register":
        for step in range(self.lanes.bit_length() - 1):
            self = combine(self, self.partners(1 << step))
        return self.lane(0)

    def total(self) -> "Register":
        return self.reduced(Register.__add__)


def _alike(*operands: Operand) -> list[Register]:
    widest = max((each for each in operands if isinstance(each, Register)), key=lambda v: v.lanes)
    return [
        each.spread(widest.lanes)
        if isinstance(each, Register)
        else constant(each, widest.element, widest.lanes)
        for each in operands
    ]


def select(condition: Register, chosen: Operand, otherwise: Operand) -> Register:
    first, second = _alike(chosen, otherwise)
    return emit(first.element, first.lanes, f"select {condition}, {first}, {second}")


def minimum(first: Register, second: Operand) -> Register:
    return select(first > second, second, first)


def maximum(first: Register, second: Operand) -> Register:
    """Return the greater operand, or NaN if the first is NaN."""
    return select(first < second, second, first)


def call(name: str, like: Register, *arguments: Register) -> Register:
    """Call one of LLVM's intrinsics, whose result has the type of `like`."""
    types = ", ".join(each.type for each in arguments)
    _function.get().declarations.add(f"declare {like.type} @llvm.{name}({types})")
    given = ", ".join(map(str, arguments))
    return emit(like.element, like.lanes, f"call {like.type} @llvm.{name}({given})")


def float_intrinsic(name: str, *operands: Operand) -> Register:
    first, *_ = values = _alike(*operands)
    suffix = f"v{first.lanes}f32" if first.lanes > 1 else "f32"
    return call(f"{name}.{suffix}", first, *values)


def fma(first: Register, second: Operand, added: Operand) -> Register:
    return float_intrinsic("fma", first, second, added)


def exp(power: Register) -> Register:
    """Return e to a power from -87 to 87, with a relative error under 3e-7."""
    power = minimum(maximum(power, -87), 87)
    twos = float_intrinsic("rint", power * 1.44269504)
    rest = fma(twos, 2.12194440e-4, fma(twos, -0.693359375, power))
    series = constant(1 / 720, "float")
    for term in 1 / 120, 1 / 24, 1 / 6, 1 / 2, 1, 1:
        series = fma(series, rest, term)
    return series * ((twos.cast("fptosi", "i32") + 127) << 23).cast("bitcast", "float")


@dataclass(frozen=True)
class Pointer:
    element: str
    address: Register

    def __add__(self, offset: Operand) -> "Pointer":
        by = offset if isinstance(offset, Register) else constant(offset, "i64")
        moved = emit("ptr", 1, f"getelementptr {self.element}, {self.address}, {by}")
        return Pointer(self.element, moved)

    def __getitem__(self, offset: Operand) -> Register:
        return self.vector(offset, 1)

    def __setitem__(self, offset: Operand, value: Register) -> None:
        statement(f"store {value}, {(self + offset).address}, align 1")

    def vector(self, offset: Operand, lanes: int = LANES) -> Register:
        load = f"load {_type(self.element, lanes)}, {(self + offset).address}, align 1"
        return emit(self.element, lanes, load)

    def prefetch(self, offset: Operand) -> None:
        _function.get().declarations.add("declare void @llvm.prefetch.p0(ptr, i32, i32, i32)")
        statement(f"call void @llvm.prefetch.p0({(self + offset).address}, i32 0, i32 2, i32 1)")


def pointer(element: str, address: Register) -> Pointer:
    return Pointer(element, address.cast("inttoptr", "ptr"))


def floats(address: Register) -> Pointer:
    return pointer("float", address)


def integers(address: Register) -> Pointer:
    return pointer("i64", address)


def scratch(size: Register) -> Pointer:
    """Allocate floats on the stack, until the function returns."""
    return Pointer("float", emit("ptr", 1, f"alloca float, {size}, align 64"))


class Variable:
    """A value that a compiled loop changes. LLVM keeps it in a register."""

    def __init__(self, first: Register) -> None:
        self._like, self._name = first, _fresh()
        _function.get().variables.append(f"%{self._name} = alloca {first.type}")
        self.value = first

    @property
    def value(self) -> Register:
        like = self._like
        return emit(like.element, like.lanes, f"load {like.type}, ptr %{self._name}")

    @value.setter
    def value(self, new: Register) -> None:
        statement(f"store {new}, ptr %{self._name}")


def zeros(element: str = "float") -> Register:
    return constant(0, element, LANES)


def _jump(label: str) -> str:
    statement(f"br label %{label}\n{label}:")
    return label


@contextmanager
def when(condition: Register) -> Iterator[None]:
    inside, after = _fresh(), _fresh()
    statement(f"br {condition}, label %{inside}, label %{after}\n{inside}:")
    yield
    _jump(after)


def loop(
    stop: Register | int, step: Register | int = 1, start: Register | int = 0
) -> Iterator[Register]:
    index = Variable(start if isinstance(start, Register) else constant(start, "i64"))
    top = _jump(_fresh())
    with when((current := index.value) < stop):
        yield current
        index.value = current + step
        statement(f"br label %{top}\n{_fresh()}:")


def define(body: Callable[..., None], declarations: set[str]) -> str:
    """Return the LLVM function that `body` emits. Its arguments are all 64-bit integers."""
    names = list(inspect.signature(body).parameters)
    token = _function.set(function := _Function(declarations))
    try:
        body(*(Register("i64", 1, f"%{name}") for name in names))
    finally:
        _function.reset(token)
    head = f"define void @{body.__name__}({', '.join(f'i64 %{name}' for name in names)}) nounwind"
    return "\n".join([head + " {", *function.variables, *function.lines, "ret void", "}"])
