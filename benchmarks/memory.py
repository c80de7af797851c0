"""What live scoring adds to the peak memory of plain `generate`, on Linux and a CPU.

Each figure is the highest resident size of a fresh process while it writes, imports included.
"""

import multiprocessing
import os
import re
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import torch
import typer
from transformers import AutoModelForCausalLM, AutoTokenizer

import groundling
from groundling import defaults

# Sentences of padding in the prompt, and tokens in the answer.
SIZES = [(0, 128), (120, 512)]


def peak_megabytes(name: str, way: str, padding: int, tokens: int) -> tuple[float, int]:
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    model.generation_config.min_new_tokens = tokens
    tokenizer = AutoTokenizer.from_pretrained(name)
    monitor = None if way == "plain" else groundling.Monitor(model, tokenizer)
    text = "The old town lies on seven hills. " * padding + "Write a long history of Lisbon."
    messages = [{"role": "user", "content": text}]
    inputs = tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, return_tensors="pt"
    )

    Path("/proc/self/clear_refs").write_text("5")  # forget the peak of loading
    if monitor and way == "ask":
        assert len(monitor.ask(text, max_new_tokens=tokens).tokens) == tokens
    else:
        with monitor.watch() if monitor else nullcontext():
            model.generate(**inputs, max_new_tokens=tokens)
    (kibibytes,) = re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) * 1024 / 1e6, inputs["input_ids"].shape[1]


def main(model: str = defaults.MODEL) -> None:
    # Otherwise glibc keeps freed tensors, by amounts that differ from run to run.
    os.environ["MALLOC_MMAP_THRESHOLD_"] = "65536"
    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as fresh:
        for padding, tokens in SIZES:
            (plain, prompt), (ask, _), (watch, _) = (
                fresh.submit(peak_megabytes, model, way, padding, tokens).result()
                for way in ("plain", "ask", "watch")
            )
            print(
                f"prompt {prompt}, answer {tokens} tokens: plain {plain:.0f} MB, "
                f"ask {ask - plain:+.0f} MB, watch {watch - plain:+.0f} MB"
            )


if __name__ == "__main__":
    typer.run(main)
