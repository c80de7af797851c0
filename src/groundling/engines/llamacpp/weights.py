"""Load a GGUF file, and read its metadata and llama.cpp's errors."""

import ctypes
import os
import weakref
from collections import deque
from pathlib import Path

import llama_cpp as llama

from groundling.errors import InputError, ModelError

_ERROR = 4  # ggml_log_level
_errors: deque[str] = deque(maxlen=8)


@llama.llama_log_callback  # type: ignore[untyped-decorator]
def _log(level: int, text: bytes, _: object) -> None:
    if level == _ERROR:
        _errors.append(text.decode(errors="replace").strip())


def first_error() -> str:
    """Return llama.cpp's first error since the last call. Later ones only repeat it."""
    first = _errors[0] if _errors else "no reason given"
    _errors.clear()
    return first.partition(": ")[2] or first


class Weights:
    def __init__(self, name: str, path: Path, device: str) -> None:
        llama.llama_log_set(_log, ctypes.c_void_p(0))
        llama.llama_backend_init()
        if device not in ("auto", "cpu"):
            raise InputError("A GGUF model takes --device auto or cpu. Its build picks the GPU.")
        settings = llama.llama_model_default_params()
        settings.n_gpu_layers = 0 if device == "cpu" else -1
        _errors.clear()
        if not (pointer := llama.llama_model_load_from_file(os.fsencode(path), settings)):
            raise ModelError(
                f"llama.cpp can't load {name} ({first_error()}). "
                "Download it again, or upgrade llama-cpp-python."
            )
        self.pointer = pointer
        weakref.finalize(self, llama.llama_model_free, pointer)

    def metadata(self, key: str) -> str:
        """Return a value of the file's metadata, or '' if it has none."""
        size = llama.llama_model_meta_val_str(self.pointer, key.encode(), None, 0)
        buffer = ctypes.create_string_buffer(max(size, 0) + 1)
        llama.llama_model_meta_val_str(self.pointer, key.encode(), buffer, len(buffer))
        return buffer.value.decode(errors="replace")
