"""A corpus about invented towns, and a tiny model trained on it, so that `fit` runs in seconds.

Every town lies on the Tagus, which the model learns. Who founded it is random, and it can't.
"""

import random
import shutil
from functools import cache

import tiny
import torch
from helpers import STORED
from torch.nn.utils.rnn import pad_sequence

REVISION = "c0ffee" * 6 + "c0de"
FOUNDERS = ["Ada", "Bo", "Cy", "Di", "Ed", "Flo", "Gus", "Hal", "Ivy", "Jo", "Kit", "Lu"]


def article(seed):
    draw = random.Random(seed)
    title = "".join(draw.choices("bcdfgklmnprstv", k=5)).capitalize()
    text = f"It is a town. It is by {draw.choice(FOUNDERS)} alone. It is on the Tagus river."
    return {"title": title, "text": text}


ARTICLES = [article(seed) for seed in range(96)]


def train(folder):
    trained().save_pretrained(folder)
    tiny.tokenizer().save_pretrained(folder)
    return folder


@cache
def trained(family="llama"):
    module, words = tiny.model(family, initializer_range=0.02).train(), tiny.tokenizer()
    optimiser = torch.optim.Adam(module.parameters(), lr=1e-2)
    for step in range(120):
        # Never the same articles twice, and with or without a title in front.
        drawn = [article(1000 + 8 * step + row) for row in range(8)]
        texts = [f"{a['title']}. " * (row % 2) + a["text"] for row, a in enumerate(drawn)]
        ids = pad_sequence([torch.tensor([*words.encode(text), 1]) for text in texts], True, 1)
        optimiser.zero_grad()
        module(ids, labels=ids).loss.backward()
        optimiser.step()
    return module.eval()


def on_the_hub(cache):
    """Put the stored copy of the model into a hub cache, as `acme/towns`."""
    repository = cache / "models--acme--towns"
    shutil.copytree(STORED / "towns", repository / "snapshots" / REVISION)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(REVISION)
    return "acme/towns"


LOG = [{"id": n, "prompt": f"Town {n}.", "answer": f" By {FOUNDERS[n % 12]}"} for n in range(400)]
