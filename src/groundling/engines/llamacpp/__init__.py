"""GGUF files, run by llama.cpp."""

from groundling.errors import missing_extra

try:
    import llama_cpp  # noqa: F401
except ImportError:
    raise missing_extra("llama-cpp-python", "gguf") from None

from groundling.engines.llamacpp.engine import LlamaEngine

__all__ = ["LlamaEngine"]
