"""Converted models in the user's cache, from which they are mapped. It is safe to delete."""

import hashlib
import json
import logging
import shutil
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from filelock import FileLock
from platformdirs import user_cache_path
from xxhash import xxh3_128

from groundling.engines.int8.conversion import convert
from groundling.engines.int8.decoder import Shape
from groundling.engines.int8.matrix import Array
from groundling.engines.int8.tokenizer import Vocabulary, vocabulary_of
from groundling.errors import first_line
from groundling.files.runs import digest
from groundling.json_values import Row

if TYPE_CHECKING:
    from groundling.engines.hf.engine import TransformersEngine

logger = logging.getLogger(__name__)

FORMAT_VERSION = 2  # raise it with any change to the arrays; a model is then converted again
_ABOUT = "about.json"
_CHECKSUM = "checksum"  # of all other files, and written last


@dataclass(frozen=True)
class Converted:
    """All that the engine needs of a model, so that it starts without the original."""

    shape: Shape
    architecture: str
    window: int | None
    sample: list[float]  # of the original's weights
    drift: float
    arrays: dict[str, Array]
    vocabulary: Vocabulary
    generation: dict[str, Any]  # its config

    @classmethod
    def of(cls, model: "TransformersEngine") -> Self:
        shape, arrays, drift = convert(model)
        about = shape, model.architecture, model.window, model.sample_weights(), drift
        generation = model.module.generation_config.to_diff_dict()
        return cls(*about, arrays, vocabulary_of(model.hf_tokenizer), generation)

    @classmethod
    def from_record(cls, record: Row) -> Self:
        fields: Row = record | {"shape": Shape(**record["shape"])}
        return cls(**fields)

    def to_record(self) -> Row:
        return vars(self) | {"shape": asdict(self.shape)}


class Conversion:
    """One model's conversion: a record of JSON values, with its arrays by name under `arrays`.

    `source` names the model, and `state` changes with its files.
    """

    def __init__(self, source: str, state: object) -> None:
        self.folder = user_cache_path("groundling") / "int8" / digest([source])[:16]
        self._stamp = {"version": FORMAT_VERSION, "source": source, "state": digest([state])}

    def read(self) -> Row | None:
        """Map the stored conversion. Return None if it is missing, outdated or damaged."""
        try:
            if not self._is_intact():
                return None
            about = json.loads((self.folder / _ABOUT).read_bytes())
            if about.pop("stamp") != self._stamp:
                return None
            about["arrays"] = {
                name: np.asarray(np.load(self.folder / f"{name}.npy", "r", allow_pickle=False))
                for name in about["arrays"]
            }
            return about
        except (OSError, ValueError, KeyError, TypeError, EOFError):
            return None

    def is_damaged(self) -> bool:
        """Return whether a conversion was stored whole, and its files have changed since."""
        try:
            return not self._is_intact()
        except OSError:
            return False

    def keep(self, converted: Row) -> Row:
        """Store the conversion, and return its mapped copy, or itself if it can't be stored."""
        try:
            self.folder.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(self.folder.with_suffix(".lock")):
                if not self.read():
                    self._write(converted)
        except OSError as error:
            shutil.rmtree(self.folder, ignore_errors=True)
            logger.warning("Can't keep the int8 weights for next time: %s", first_line(error))
        return self.read() or converted

    def _write(self, converted: Row) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)  # another process may have the old mapped
        self.folder.mkdir()
        for name, array in converted["arrays"].items():
            np.save(self.folder / f"{name}.npy", array)
        about = converted | {"arrays": list(converted["arrays"]), "stamp": self._stamp}
        (self.folder / _ABOUT).write_bytes(json.dumps(about).encode())
        (self.folder / _CHECKSUM).write_bytes(self._checksum())

    def _is_intact(self) -> bool:
        return (self.folder / _CHECKSUM).read_bytes() == self._checksum()

    def _checksum(self) -> bytes:
        """Hash every byte of the stored files. Damage need not change a file's size or date."""
        hasher: Any = xxh3_128()
        for path in sorted([*self.folder.glob("*.npy"), *self.folder.glob(_ABOUT)]):
            with path.open("rb") as file:
                hashlib.file_digest(file, lambda: hasher)
        return hasher.hexdigest().encode()
