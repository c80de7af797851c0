"""The forward pass over an answer that all detectors share, and its cache file."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from time import perf_counter

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from groundling.engines.readings import Layer, Readings, top_logprobs, top_tokens
from groundling.errors import GroundlingError
from groundling.files.saving import atomic_write
from groundling.lab.benches.cache import key_of
from groundling.lab.benches.texts import Pass, Text
from groundling.writers.replay import Inspector

_OWN = ("tokens", "states", "doubt")


def read_texts(
    inspector: Inspector,
    texts: Sequence[Text],
    layers: list[Layer],
    attention: bool,
    folder: Path | None,
) -> None:
    """Set each text's `found` to its forward pass, from `folder` if it is cached there.

    Texts are read in order of prompt, so that they can share a prefix.
    """
    for text in sorted(texts, key=lambda text: text.prompt):
        path = folder and folder / f"pass-{key_of(text.prompt, text.ids)}.safetensors"
        kept = load_pass(path) if path else None
        if kept and set(layers) <= set(kept.layers) and (kept.attention or not attention):
            text.found = kept
            continue
        # What an earlier run needed stays, or two runs would each undo the other's work.
        wanted = list(dict.fromkeys([*(kept.layers if kept else []), *layers]))
        try:
            text.found = _read(inspector, text, wanted, attention or bool(kept and kept.attention))
        except GroundlingError as error:
            text.found = error
        else:
            if path:
                save_pass(path, text.found)


def _read(inspector: Inspector, text: Text, layers: list[Layer], attention: bool) -> Pass:
    began, last = perf_counter(), len(text.prompt) - 1
    blocks: dict[str, list[Tensor]] = {"previous": [], "lookback": []}

    def attend(weights: Tensor) -> None:
        on_prompt, on_new = weights[:, :-1, :last], weights[:, :-1, last:-1]
        old = on_prompt.sum(dim=-1) / max(last, 1)
        new = on_new.sum(dim=-1) / torch.arange(1, len(text.ids) + 1, device=weights.device)
        blocks["lookback"].append((old / (old + new).clamp(min=1e-30)).T)
        blocks["previous"].append(on_new.diagonal(dim1=1, dim2=2).T.clone())

    found, logits = inspector.read(text.prompt, text.ids, layers, attend if attention else None)
    summaries = {
        name: torch.stack(each, dim=1).half().cpu() for name, each in blocks.items() if each
    }
    # Rounded at once, so that a resumed run gives the same scores.
    top = top_logprobs(*top_tokens(logits), inspector.model.tokenizer.decode)
    readings = Readings(found.tokens, found.states.bfloat16(), found.uncertainty, top)
    return Pass(readings, layers, summaries, perf_counter() - began)


def save_pass(path: Path, found: Pass) -> None:
    readings = found.readings
    own = torch.tensor(readings.tokens), readings.states.bfloat16(), readings.uncertainty
    tensors = {**dict(zip(_OWN, own, strict=True)), **found.attention}
    rest = {"layers": found.layers, "seconds": found.seconds, "top": readings.top_logprobs}
    about = {"groundling": json.dumps(rest)}
    with atomic_write(path) as file:
        file.write(safetensors.torch.save({k: v.contiguous() for k, v in tensors.items()}, about))


def load_pass(path: Path) -> Pass | None:
    """Load a cached pass. Return None if the file is missing or damaged."""
    with suppress(OSError, SafetensorError), safe_open(path, framework="pt") as file:
        about = json.loads(file.metadata()["groundling"])
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        tokens, states, uncertainty = map(tensors.pop, _OWN)
        readings = Readings(tokens.tolist(), states, uncertainty, about.get("top", ()))
        return Pass(readings, about["layers"], tensors, about["seconds"])
    return None
