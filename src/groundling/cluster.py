"""Make a run folder's shards on Ray Data, with one loaded model for each actor.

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
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from groundling.engines.base import Engine
from groundling.engines.identity import describe
from groundling.engines.loading import is_gguf, load_model, stored_dtype
from groundling.engines.quiet import quieten
from groundling.errors import GroundlingError, InputError, first_line, missing_extra
from groundling.runs import Run, agree
from groundling.saving import atomic_write

try:
    import pyarrow
    import ray
    import ray.data
    from ray._private.services import canonicalize_bootstrap_address
    from ray.cloudpickle import CloudPickler
except ImportError as error:
    raise missing_extra(error.name or "ray", "ray") from None

T = TypeVar("T")

_OVERHEAD = 1.5, 2**30  # an actor's memory: times its weights, and bytes more


class Cluster:
    """Without an address, it joins the cluster that Ray knows of, or starts one on this machine."""

    def __init__(self, address: str | None, device: str) -> None:
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        if address and address.startswith("ray://"):
            raise InputError("Ray Data can't use a ray:// address. Run on a node of the cluster.")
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
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)
        ray.data.DataContext.get_current().enable_progress_bars = False
        self._resources = ray.cluster_resources()
        self._gpus = int(self._resources.get("GPU", 0)) if device != "cpu" else 0
        if device not in ("auto", "cpu") and not (device == "cuda" and self._gpus):
            raise InputError("With --ray, use --device auto or cpu, or cuda if there are GPUs.")

    def dtype_for(self, model: str, dtype: str) -> str:
        """What `auto` means on the actors. The driver loads the model like that, on its CPU."""
        on_gpus = self._gpus and dtype == "auto" and not is_gguf(model)
        return stored_dtype(model) if on_gpus else dtype

    def fill(self, run: Run, work: Callable[[Run, T], object], tasks: Iterable[T]) -> Iterator[int]:
        packer = _Packer()
        job = packer.pack((run.settings, work))
        # Tasks wait in Ray's object store, which spills to disk, and not in this process.
        blocks = [ray.put(pyarrow.table({"task": [packer.pack(task)]})) for task in tasks]
        if not blocks:
            return
        assert packer.model
        actors, needs = self._share_out(packer.model)
        device = "auto" if self._gpus else "cpu"
        results = ray.data.from_arrow_refs(blocks).map_batches(
            _Actor,
            fn_constructor_args=(_Wanted.of(packer.model, device), job),
            batch_size=1,
            batch_format="pyarrow",
            compute=ray.data.ActorPoolStrategy(min_size=1, max_size=min(actors, len(blocks))),
            **needs,
        )
        try:
            for done, row in enumerate(results.iter_rows(), 1):
                _store(run, pickle.loads(row["files"]))
                yield done
        except ray.exceptions.RayError as error:
            reason = str(error).strip().rpartition("\n")[2]
            raise GroundlingError(f"A task failed on Ray: {reason}") from None

    def _share_out(self, model: Engine) -> tuple[int, dict[str, Any]]:
        """An actor for each GPU. Else one for each core, or as many as there is memory for."""
        if self._gpus:
            return self._gpus, {"num_gpus": 1, "num_cpus": 0}
        cores = int(self._resources.get("CPU", 1))
        size = _OVERHEAD[0] * model.size + _OVERHEAD[1]
        actors = max(1, min(cores, int(self._resources.get("memory", 0) // size)))
        largest = max(int(node["Resources"].get("CPU", 1)) for node in ray.nodes())
        return actors, {"num_cpus": min(cores // actors, largest)}


@contextmanager
def _private_home() -> Iterator[dict[str, str]]:
    """For starting a head. It yields what gives the workers their own home back.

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
    """Ray sends work between its processes as pickles. A model goes as a mere mention."""

    def __init__(self) -> None:
        self.model: Engine | None = None

    def pack(self, value: object) -> bytes:
        pickler = CloudPickler(buffer := io.BytesIO())
        pickler.persistent_id = self._mention
        pickler.dump(value)
        return buffer.getvalue()

    def _mention(self, value: object) -> str | None:
        if isinstance(value, Engine):
            self.model = value
            return "model"
        return None


@dataclass(frozen=True)
class _Wanted:
    """The driver's model, for an actor to load again."""

    source: str
    device: str
    dtype: str
    description: dict[str, str | None]

    @classmethod
    def of(cls, model: Engine, device: str) -> "_Wanted":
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
    def __init__(self, wanted: _Wanted, job: bytes) -> None:
        self._wanted, self._packed = wanted, job

    def __call__(self, batch: Any) -> Any:
        files = [pickle.dumps(self._attempt(task)) for task in batch["task"].to_pylist()]
        return pyarrow.table({"files": pyarrow.array(files, pyarrow.large_binary())})

    def _attempt(self, task: bytes) -> dict[str, bytes] | GroundlingError:
        """JSON Lines go last, since they say that a shard is whole."""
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
        return self._wanted.load()

    @cached_property
    def _job(self) -> Any:
        return self._unpack(self._packed)

    def _unpack(self, packed: bytes) -> Any:
        unpickler = pickle.Unpickler(io.BytesIO(packed))
        unpickler.persistent_load = lambda _: self._model  # type: ignore[method-assign]
        return unpickler.load()
