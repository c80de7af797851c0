"""The packed pass beside the plain loop and nnsight, on Fakepedia prompts: time and agreement.

nnsight comes with the `benchmarks` extra, and its code here knows GPT-2's module names.
"""

import os
import re
from collections import Counter
from collections.abc import Callable
from itertools import product
from pathlib import Path
from time import perf_counter
from typing import Any, TypeVar

import torch
import typer
from torch import Tensor

from groundling.engines.base import Engine
from groundling.engines.hf.interventions import Restoration
from groundling.engines.loading import load_model
from groundling.lab import quieten
from groundling.lab.facts.fact import Fact, load_facts, sample
from groundling.tracing.loop import restore_in_a_loop
from groundling.tracing.prompt import TracedPrompt, lay_out
from groundling.tracing.result import KINDS, Trace
from groundling.tracing.settings import Patches, TraceSettings
from groundling.tracing.tracer import Tracer, rectangle

T = TypeVar("T")
_STATES_LOOPED = 12  # of a prompt's single states; every one costs the loop the same pass

app = typer.Typer(add_completion=False)


def prompt_for(model: Engine, fact: Fact, times: int = 1) -> TracedPrompt:
    return lay_out(model, " ".join([fact.passage or ""] * times), fact.query, fact.subject, False)


def packed(tracer: Tracer, prompt: TracedPrompt) -> tuple[Trace, int]:
    runs = tracer.read(prompt)
    target = int(runs.clean.argmax())
    return tracer.trace(prompt, runs, target), target


def restoration(
    depth: int, size: int, kind: str, place: int, layer: int | None = None
) -> Restoration:
    layers = (0, depth) if layer is None else (layer, layer + 1)
    return Restoration(kind, rectangle(depth, size, layers, (place, place + 1)))


@torch.no_grad()
def with_nnsight(
    wrapped: Any, ids: list[int], tail: list[int], target: int
) -> tuple[float, Tensor]:
    """The clean states are saved, and then all columns run as the invokes of one batch."""
    start, blocks = len(ids) - len(tail), wrapped.transformer.h
    corrupted, clean, found = ids[:start] + tail, {}, []

    def state(block: Any, kind: str) -> Any:
        return (
            block.attn.output[0]
            if kind == "attn"
            else (block.mlp if kind == "mlp" else block).output
        )

    with wrapped.trace(ids):
        for (layer, block), kind in product(enumerate(blocks), ("attn", "mlp", "hidden")):
            clean[layer, kind] = state(block, kind).save()
    with wrapped.trace() as tracer:
        for kind, place in [("", 0), *product(KINDS, range(start, len(ids)))]:
            with tracer.invoke(corrupted):
                for layer, block in enumerate(blocks if kind else ()):
                    state(block, kind)[:, place] = clean[layer, kind][:, place]
                found.append(wrapped.lm_head.output[0, -1].softmax(dim=-1)[target].save())
    probabilities = torch.stack(found).cpu()
    return float(probabilities[0]), probabilities[1:]


def gap(trace: Trace, ours: list[float], corrupted: float, theirs: Tensor) -> tuple[float, float]:
    """The largest difference in a probability, and in an effect before clipping."""
    restored = torch.tensor(ours)
    effects = (restored - trace.corrupted) / (trace.clean - trace.corrupted)
    others = (theirs - corrupted) / (trace.clean - corrupted)
    return float((restored - theirs).abs().max()), float(
        (effects - others).abs().max()
    ) * trace.defined


@app.command()
def time(model: str = "openai-community/gpt2", prompts: int = 5, nnsight: bool = True) -> None:
    quieten()
    loaded = load_model(model, dtype="float32")
    columns, states = (
        Tracer(loaded, TraceSettings()),
        Tracer(loaded, TraceSettings(patches=Patches())),
    )
    if nnsight:
        from nnsight import TransformersModel

        wrapped = TransformersModel(
            model, task="text-generation", device=loaded.device, dispatch=True
        )
    seconds, gaps, sizes = Counter[str](), dict[str, list[tuple[float, float]]](), []

    def timed(name: str, work: Callable[..., T], *arguments: Any, scale: float = 1) -> T:
        start = perf_counter()
        result = work(*arguments)
        seconds[name] += scale * (perf_counter() - start)  # type: ignore[assignment]
        return result

    @torch.no_grad()
    def plain(ids: list[int]) -> float:
        batch = torch.tensor([ids], device=loaded.device)
        return float(loaded.module(batch, logits_to_keep=1, use_cache=False).logits.sum())

    facts = sample(load_facts("fakepedia-base-subset", print), prompts, 0)
    for number, fact in enumerate([facts[0], *facts]):
        if number == 1:  # the first round warms up
            seconds.clear()
        prompt = prompt_for(loaded, fact)
        ids, size, (corruption,) = prompt.ids, len(prompt.tail), columns.corruptions(prompt)
        sizes.append((len(ids), size))
        for _ in range(3):
            timed("plain", plain, ids, scale=1 / 3)
            trace, target = timed("packed", packed, columns, prompt, scale=1 / 3)
        ours = [token.restored[kind] for kind in KINDS for token in trace.tokens]
        masks = [restoration(loaded.depth, size, *each) for each in product(KINDS, range(size))]
        theirs = timed(
            "loop",
            restore_in_a_loop,
            loaded,
            ids,
            corruption,
            masks[: None if number else 1],
            target,
        )
        if number:
            gaps.setdefault("loop", []).append(gap(trace, ours, *theirs))
        if nnsight:
            theirs = timed("nnsight", with_nnsight, wrapped, ids, corruption.tokens, target)
            gaps.setdefault("nnsight", []).append(gap(trace, ours, *theirs))
        if number:
            grid = timed("packed states", packed, states, prompt)[0].grid
            assert grid
            cells = list(product(KINDS, range(size), range(loaded.depth)))
            chosen = sample(cells, _STATES_LOOPED, 0)
            masks = [restoration(loaded.depth, size, *cell) for cell in chosen]
            scale = (len(cells) + 1) / (len(chosen) + 1)
            theirs = timed(
                "states loop",
                restore_in_a_loop,
                loaded,
                ids,
                corruption,
                masks,
                target,
                scale=scale,
            )
            ours = [grid.restored[kind][place][layer] for kind, place, layer in chosen]
            gaps.setdefault("states loop", []).append(gap(trace, ours, *theirs))

    print(f"{loaded.device}; tokens and traced tokens: {sizes[1:]}")
    passes = seconds["packed"] / seconds["plain"]
    print(f"columns: {seconds['packed'] / prompts:.3f} s a prompt, {passes:.2f} plain passes")
    print(f"states: {seconds['packed states'] / seconds['plain']:.1f} plain passes")
    for name, found in gaps.items():
        ratio = seconds[name] / seconds["packed states" if "states" in name else "packed"]
        probability, effect = map(max, zip(*found, strict=True))
        within = f"probabilities within {probability:.1e}, effects within {effect:.1e}"
        print(f"{name}: {ratio:.1f} times as long; {within}")


@app.command()
def memory(model: str = "HuggingFaceTB/SmolLM2-135M-Instruct", budget: int = 512) -> None:
    """Peak resident memory above the loaded model's, for single states. Linux and a CPU only."""
    if "MALLOC_MMAP_THRESHOLD_" not in os.environ:
        raise SystemExit("Set MALLOC_MMAP_THRESHOLD_=65536, or glibc keeps freed tensors.")

    def megabytes(field: str) -> float:
        return (
            int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1024
        )

    quieten()
    loaded, fact = (
        load_model(model, "cpu", "float32"),
        sample(load_facts("fakepedia-base-subset", print), 1, 0)[0],
    )
    packed(Tracer(loaded, TraceSettings()), prompt_for(loaded, fact))  # touch every weight
    for times in 1, 11:
        prompt, before = prompt_for(loaded, fact, times), megabytes("VmRSS")
        Path("/proc/self/clear_refs").write_text("5")
        packed(Tracer(loaded, TraceSettings(patches=Patches(), memory=budget)), prompt)
        print(f"{len(prompt.ids)} tokens: {megabytes('VmHWM') - before:.0f} MB of {budget}")


if __name__ == "__main__":
    app()
