"""What the functions' arguments have in common: paths, choices, the model, and Ray."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from groundling.errors import InputError
from groundling.files.runs import Workers, begun_dtype, folder_beside
from groundling.lab.facts.writers import RemoteModel

if TYPE_CHECKING:
    from groundling.engines.base import Engine
    from groundling.lab.facts.local import LocalModel
    from groundling.monitor import Monitor

NO_MODEL = "none"  # for `check` by the verifier alone

File: TypeAlias = str | Path
# A hub name, a folder or a GGUF file; or one that is loaded, with its tokenizer.
Model: TypeAlias = "str | Path | Monitor | tuple[Any, Any]"
Ray: TypeAlias = bool | str | None  # an address, or True for the running cluster or a new one


def path_of(file: File | None) -> Path | None:
    return None if file is None else Path(file)


def listed(given: object) -> list[Any]:
    """One may stand for a list of one."""
    if given is None:
        return []
    return list(given) if isinstance(given, Sequence) and not isinstance(given, str) else [given]


def require_choice(name: str, value: str, known: Collection[str]) -> None:
    if value not in known:
        raise InputError(f"Unknown {name} {value!r}. Use one of: {', '.join(known)}.")


def require_counts(**counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and count < 1:
            raise InputError(f"`{name}` must be 1 or more, not {count}.")


def require_rate(rate: float | None) -> None:
    if rate is not None and not 0 < rate < 1:
        raise InputError("--false-alarm-rate must lie between 0 and 1, such as 0.05.")


def remote_model(
    name: "Model | None", base_url: str, concurrency: int, thinking: bool = False
) -> RemoteModel:
    if not name or not isinstance(name, str):
        raise InputError("Name the model that the endpoint is to use, with --model or --critic.")
    return RemoteModel(base_url, name, concurrency, thinking)


@dataclass(frozen=True)
class Loader:
    """Loads the model when it is needed, so that bad input is refused first."""

    model: Model
    device: str
    dtype: str
    workers: Workers | None = None

    def on(self, ray: Ray) -> "Loader":
        """With a cluster, this process holds the model on its CPU, in the actors' type."""
        if not ray:
            return self
        if not isinstance(self.model, str | Path):
            raise InputError("Ray's actors load the model themselves. Give its name or folder.")
        from groundling.lab.cluster import Cluster

        cluster = Cluster(None if ray is True else ray, self.device)
        dtype = (
            self.dtype if self.model == NO_MODEL else cluster.dtype_for(str(self.model), self.dtype)
        )
        return replace(self, device="cpu", dtype=dtype, workers=cluster)

    def resuming(self, out: Path | None) -> "Loader":
        """A run goes on in the type that it began in, unless another is named."""
        began = begun_dtype(folder_beside(out)) if out and self.dtype == "auto" else None
        return replace(self, dtype=began) if began and not began.startswith("GGUF") else self

    def exact(self) -> "Loader":
        """For a job that measures the model itself: `auto` is then never int8."""
        from groundling.engines.loading import exact_dtype

        if self.dtype != "auto" or not isinstance(self.model, str | Path):
            return self
        return replace(self, dtype=exact_dtype(str(self.model), self.device))

    def engine(self) -> "Engine":
        from groundling.engines.loading import load_model, wrap
        from groundling.monitor import Monitor

        if isinstance(model := self.model, str | Path):
            return load_model(model, self.device, self.dtype)
        if isinstance(model, Monitor):
            return model._model
        if not (isinstance(model, tuple) and len(model) == 2):
            raise InputError("A model is a name, a Monitor, or a pair of model and tokenizer.")
        return wrap(*model)

    def local(self, thinking: bool = False) -> "LocalModel":
        from groundling.lab.facts.local import LocalModel

        return LocalModel(self.engine(), thinking)

    def probe(self, named: File | None) -> str | None:
        """A monitor brings its own, unless another is named."""
        found = named or getattr(self.model, "_probe_name", None)
        return None if found is None else str(found)

    def monitor(
        self, probe: File | None, threshold: float | None, grounding: str, verifier: File | None
    ) -> "Monitor":
        from groundling.monitor import Monitor

        if isinstance(self.model, Monitor):
            if (probe, threshold, verifier, grounding) != (None, None, None, "auto"):
                raise InputError(
                    "A Monitor has its probe, threshold, grounding and verifier. Leave them out."
                )
            return self.model
        options: dict[str, Any] = {"probe": probe, "threshold": threshold, "grounding": grounding}
        options["verifier"] = verifier
        if isinstance(self.model, str | Path):
            return Monitor.load(self.model, device=self.device, dtype=self.dtype, **options)
        return Monitor(self.engine(), None, **options)
