"""Compile the kernels once, and run a list of them on torch's threads, with no Python between."""

import ctypes
import hashlib
import logging
import math
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from llvmlite import __version__ as llvmlite_version
from llvmlite import binding as llvm
from numpy.typing import NDArray
from platformdirs import user_cache_path

from groundling.engines.int8.kernels import attention, products
from groundling.engines.int8.kernels.cpu import Cpu, target, this_cpu
from groundling.engines.int8.kernels.language import (
    Register,
    define,
    emit,
    integers,
    loop,
    maximum,
    minimum,
    statement,
    when,
)
from groundling.errors import first_line

logger = logging.getLogger(__name__)

_ARGUMENTS = 10  # the most that a kernel takes, besides its task
_FUNCTION, _TASKS, _TIMES, _SHARE, _TAKEN, _FIRST = range(6)  # a stage's columns
_COLUMNS = 16
_SHARES_A_THREAD = 8

Kernel = Callable[..., None]
Argument = int | str | NDArray[Any]  # a number, an array's address, or a name for either


class Stage(NamedTuple):
    kernel: Kernel
    tasks: tuple[Argument, Argument]  # their number is the product
    arguments: Sequence[Argument]


class Program:
    """Each stage's tasks run in parallel. Named arguments get their values with each run."""

    def __init__(self, stages: Sequence[Stage]) -> None:
        self._stages, self._code = stages, machine_code(this_cpu())  # it keeps the arrays alive
        self._names: dict[str, int] = {}
        self._table, self._sources = np.zeros((2, len(stages), _COLUMNS), np.int64)
        for row, (kernel, tasks, arguments) in enumerate(stages):
            for column, each in enumerate([self._code.address(kernel), *tasks, 0, 0, *arguments]):
                if isinstance(each, str):
                    self._sources[row, column] = self._names.setdefault(each, len(self._names) + 1)
                else:
                    self._table[row, column] = address(each)

    def run(self, values: Mapping[str, int | NDArray[Any]]) -> None:
        given = np.array([0, *(address(values[name]) for name in self._names)])
        table = self._table + given[self._sources]
        self._code.run(address(table), len(table), torch.get_num_threads())


def address(value: int | NDArray[Any]) -> int:
    return value.ctypes.data if isinstance(value, np.ndarray) else value


def aligned(*shape: int, dtype: Any = np.float32) -> NDArray[Any]:
    """Return an empty array that begins on a cache line, as NumPy's own may not."""
    raw = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + 64, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % 64)


def _work(begin: Register, end: Register, stage: Register) -> None:
    """Take tasks until none is left, so that a slow core delays the others little."""
    row = integers(stage)
    tasks, share = row[_TASKS] * row[_TIMES], row[_SHARE]
    for _ in loop(tasks, share):
        first = emit("i64", 1, f"atomicrmw add {(row + _TAKEN).address}, {share} monotonic")
        for task in loop(minimum(first + share, tasks), 1, first):
            _call(row[_FUNCTION], task, *(row[_FIRST + n] for n in range(_ARGUMENTS)))


def _run(
    table: Register, stages: Register, threads: Register, parallel_for: Register, work: Register
) -> None:
    for number in loop(stages):
        row = integers(stage := table + number * (8 * _COLUMNS))
        tasks, zero = row[_TASKS] * row[_TIMES], number * 0
        row[_SHARE] = maximum(tasks // (threads * _SHARES_A_THREAD), 1)
        with when(tasks > 0):
            _call(parallel_for, zero, minimum(tasks, threads), zero + 1, work, stage)


def _call(function: Register, *arguments: Register) -> None:
    statement(
        f"call void {function.cast('inttoptr', 'ptr').name}({', '.join(map(str, arguments))})"
    )


_KERNELS: tuple[Kernel, ...] = (
    *(products.quantise, products.multiply, products.gate, products.add),
    *(attention.store_keys, attention.attend),
    *(_work, _run),
)


class _MachineCode:
    def __init__(self, cpu: Cpu) -> None:
        llvm.check_jit_execution()  # some systems let no program run code that it has made
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        code = llvm.ObjectFileRef.from_data(_stored(cpu))
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine(cpu))
        self._engine.add_object_file(code)
        self._engine.finalize_object()
        self._addresses = {k: self._engine.get_function_address(k.__name__) for k in _KERNELS}
        self._run = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 5)(self.address(_run))
        library = next(Path(torch.__file__).with_name("lib").glob("*torch_cpu.[sd][oly]*"))
        parallel_for = ctypes.CDLL(str(library)).torch_parallel_for  # of torch's stable C interface
        self._parallel_for = ctypes.cast(parallel_for, ctypes.c_void_p).value

    def address(self, kernel: Kernel) -> int:
        return self._addresses[kernel]

    def run(self, table: int, stages: int, threads: int) -> None:
        self._run(table, stages, threads, self._parallel_for, self.address(_work))


_compiling, _compiled = threading.Lock(), cache(_MachineCode)


def machine_code(cpu: Cpu) -> _MachineCode:
    with _compiling:
        return _compiled(cpu)


def can_compile() -> bool:
    """Compile and link the kernels. If that fails, warn and return False."""
    try:
        machine_code(this_cpu())
    except Exception as error:  # LLVM, the system or another build of torch may refuse
        logger.warning("Can't compile the int8 kernels, so float32 is used: %s", first_line(error))
        return False
    return True


def _machine(cpu: Cpu) -> Any:
    features = ",".join(f"+{name}" for name in cpu.features)
    features = features or llvm.get_host_cpu_features().flatten()
    return llvm.Target.from_default_triple().create_target_machine(features=features, jit=True)


def _stored(cpu: Cpu) -> bytes:
    """Return the kernels' object code from the user's cache; compile it if missing or damaged."""
    source = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    host = f"{llvmlite_version} {llvm.get_default_triple()} {llvm.get_host_cpu_name()} {cpu.name}"
    key = hashlib.sha256(source + host.encode()).hexdigest()[:16]
    path = user_cache_path("groundling") / "kernels" / key
    with suppress(OSError):
        if (stored := path.read_bytes())[:32] == hashlib.sha256(stored[32:]).digest():
            return stored[32:]
    code = _compile(cpu)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(hashlib.sha256(code).digest() + code)
    return code


def _compile(cpu: Cpu) -> bytes:
    target.set(cpu)
    declarations: set[str] = set()
    functions = [define(kernel, declarations) for kernel in _KERNELS]
    module, machine = llvm.parse_assembly("\n".join([*declarations, *functions])), _machine(cpu)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = False
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return machine.emit_object(module)
