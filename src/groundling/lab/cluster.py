"""Make a run folder's shards on Ray, with one loaded model for each actor.

An actor works in a folder of its own and sends back the files, which the driver alone stores. So
the nodes need no shared disk, and a task that Ray runs twice only writes the same shard again.
"""

import atexit
import io
import logging
import os
import pickle
import secrets
import site
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from groundling.engines.base import Engine
from groundling.engines.identity import describe
from groundling.engines.loading import is_gguf, load_model, stored_dtype
from groundling.engines.quiet import quieten
from groundling.errors import GroundlingError, InputError, first_line, missing_extra
from groundling.files.runs import Run, agree
from groundling.files.saving import atomic_write

try:
    import ray
    from ray._private.services import canonicalize_bootstrap_address
    from ray.cloudpickle import CloudPickler
except ImportError as error:
    raise missing_extra(error.name or "ray", "ray") from None

T = TypeVar("T")

_OVERHEAD = 1.5, 2**30  # an actor's memory: times its weights, and bytes more
_RETRIES = 10  # of an actor that dies, and of its task


class Cluster:
    """A Ray cluster. Without an address, it joins the one that Ray knows of, or starts one here."""

    def __init__(self, address: str | None, device: str) -> None:
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        if address and address.startswith("ray://"):
            raise InputError("--ray takes no ray:// address. Run on a node of the cluster.")
        try:
            joins = ray.is_initialized() or canonicalize_bootstrap_address(address)
            with ExitStack() as stack:
                environment = None if joins else stack.enter_context(_private_home())
                ray.init(
                    address if joins else "local",
                    runtime_env={"env_vars": environment} if environment else None,
                    ignore_reinit_error=True,
                    include_dashboard=False,
                    logging_level=logging.ERROR,
                    log_to_driver=False,
                )
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise GroundlingError(f"Can't join Ray at {address}: {first_line(error)}") from None
        self._resources = ray.cluster_resources()
        self._gpus = int(self._resources.get("GPU", 0)) if device != "cpu" else 0
        if device not in ("auto", "cpu") and not (device == "cuda" and self._gpus):
            raise InputError("With --ray, use --device auto or cpu, or cuda if there are GPUs.")

    def dtype_for(self, model: str, dtype: str) -> str:
        """Resolve `auto` to the actors' dtype, in which the driver also loads the model."""
        on_gpus = self._gpus and dtype == "auto" and not is_gguf(model)
        return stored_dtype(model) if on_gpus else dtype

    def fill(self, run: Run, work: Callable[[Run, T], object], tasks: Iterable[T]) -> Iterator[int]:
        packer = _Packer()
        job = packer.pack((run.settings, work))
        packed = map(packer.pack, tasks)
        if (first := next(packed, None)) is None:
            return
        assert packer.model
        actors, needs = self._allocate(packer.model)
        spec = _ModelSpec.of(packer.model, "auto" if self._gpus else "cpu")
        kind: Any = ray.remote(max_restarts=_RETRIES, max_task_retries=_RETRIES, **needs)(_Actor)
        results = _distribute(partial(kind.remote, spec, job), actors, chain([first], packed))
        try:
            with closing(results):
                for done, files in enumerate(results, 1):
                    _store(run, files)
                    yield done
        except ray.exceptions.RayError as error:
            reason = str(error).strip().rpartition("\n")[2]
            raise GroundlingError(f"A task failed on Ray: {reason}") from None

    def _allocate(self, model: Engine) -> tuple[int, dict[str, Any]]:
        """Return the actor count and resources: one per GPU, or per core as memory allows."""
        if self._gpus:
            return self._gpus, {"num_gpus": 1, "num_cpus": 0}
        cores = int(self._resources.get("CPU", 1))
        size = _OVERHEAD[0] * model.size + _OVERHEAD[1]
        actors = max(1, min(cores, int(self._resources.get("memory", 0) // size)))
        largest = max(int(node["Resources"].get("CPU", 1)) for node in ray.nodes())
        return actors, {"num_cpus": min(cores // actors, largest)}


def _distribute(
    start: Callable[[], Any], most: int, tasks: Iterator[bytes]
) -> Generator[Any, None, None]:
    """Run the tasks on up to `most` actors, and yield the results as they finish.

    Tasks are taken lazily. An actor gets none before it has started, since a busy cluster may
    never find room for it.
    """
    waiting = deque(islice(tasks, most))
    actors = [start() for _ in waiting]
    starting, working = {actor.started.remote(): actor for actor in actors}, dict[Any, Any]()
    try:
        while waiting or working:
            (done,), _ = ray.wait([*working, *starting])
            result, is_result = ray.get(done), done in working
            actor = (working if is_result else starting).pop(done)
            if waiting:
                working[actor.attempt.remote(waiting.popleft())] = actor
                waiting += islice(tasks, 1)
            if is_result:
                yield result
    finally:
        for actor in actors:
            ray.kill(actor)


@contextmanager
def _private_home() -> Iterator[dict[str, str]]:
    """Point HOME at a temporary folder to start a head. Yield the workers' real HOME.

    Even with its statistics off, a head asks the clouds' metadata services where it runs, unless
    a file in its home says so. It reads that some time after it has started.
    """
    home = TemporaryDirectory(prefix="groundling-ray-")
    atexit.register(home.cleanup)
    Path(home.name, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    name, real = "USERPROFILE" if os.name == "nt" else "HOME", str(Path.home())
    os.environ.setdefault("PYTHONUSERBASE", site.getuserbase())
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))  # else it is sought in each home
    os.environ[name] = home.name
    try:
        yield {name: real}
    finally:
        os.environ[name] = real


def _store(run: Run, files: dict[str, bytes] | GroundlingError) -> None:
    if isinstance(files, GroundlingError):
        raise files
    for name, content in files.items():
        with atomic_write(run.folder / name) as file:
            file.write(content)


class _Packer:
    """Pickles work for Ray, with a reference in place of the model."""

    def __init__(self) -> None:
        self.model: Engine | None = None

    def pack(self, value: object) -> bytes:
        pickler = CloudPickler(buffer := io.BytesIO())
        pickler.persistent_id = self._reference
        pickler.dump(value)
        return buffer.getvalue()

    def _reference(self, value: object) -> str | None:
        if isinstance(value, Engine):
            self.model = value
            return "model"
        return None


@dataclass(frozen=True)
class _ModelSpec:
    """What an actor needs to load the same model as the driver."""

    source: str
    device: str
    dtype: str
    description: dict[str, str | None]

    @classmethod
    def of(cls, model: Engine, device: str) -> "_ModelSpec":
        path = Path(model.name).expanduser()
        source = str(path.absolute()) if path.exists() else model.name
        return cls(source, device, "auto" if is_gguf(source) else model.precision, describe(model))

    def load(self) -> Engine:
        quieten()
        model = load_model(self.source, self.device, self.dtype)
        model.name = str(self.description["name"])
        if not agree(describe(model), self.description):
            raise GroundlingError(
                f"A node has other weights for {model.name} than this one. Give all the same files."
            )
        return model


class _Actor:
    def __init__(self, spec: _ModelSpec, job: bytes) -> None:
        self._spec, self._packed = spec, job

    def started(self) -> None:
        pass

    def attempt(self, task: bytes) -> dict[str, bytes] | GroundlingError:
        """Run a task, and return its error or its files. JSON Lines, which end a shard, go last."""
        try:
            settings, work = self._job
            with TemporaryDirectory() as folder:
                work(Run(Path(folder), settings), self._unpack(task))
                paths = sorted(Path(folder).iterdir(), key=lambda path: path.suffix == ".jsonl")
                return {path.name: path.read_bytes() for path in paths}
        except GroundlingError as error:
            return error

    @cached_property
    def _model(self) -> Engine:
        return self._spec.load()

    @cached_property
    def _job(self) -> Any:
        return self._unpack(self._packed)

    def _unpack(self, packed: bytes) -> Any:
        unpickler = pickle.Unpickler(io.BytesIO(packed))
        unpickler.persistent_load = lambda _: self._model  # type: ignore[method-assign]
        return unpickler.load()
