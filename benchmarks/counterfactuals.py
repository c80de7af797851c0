"""How fast false objects are chosen, against a forward pass for each candidate.

The plain loop spends one pass on each template, and one on each candidate of a known fact.
"""

import time

import torch
import typer

from groundling.engines.base import Engine
from groundling.engines.loading import load_model
from groundling.lab import quieten
from groundling.lab.facts.counterfactuals import Builder, Choice, Triple, triples
from groundling.lab.facts.fact import sample
from groundling.lab.facts.local import LocalModel
from groundling.lab.facts.relations import pararel_relations


@torch.no_grad()
def first_token_chance(model: Engine, query: str, name: str) -> tuple[float, bool, int]:
    """The probability of the name's first token, whether it ranks first, and the token."""
    ids = torch.tensor([model.tokenizer.encode(query)], device=model.device)
    token = model.tokenizer.encode_answer(f" {name}")[0][0]
    log_p = model.module(ids, logits_to_keep=1).logits[0, -1].log_softmax(dim=-1)
    return float(log_p[token]), int(log_p.argmax()) == token, token


def choose_alone(model: Engine, triple: Triple, names: list[str], count: int) -> list[str]:
    queries = [template.query(triple.subject) for template in triple.relation.templates]
    tried = {query: first_token_chance(model, query, triple.object) for query in queries}
    query = max(tried, key=lambda query: tried[query][0])
    _, known, true_token = tried[query]
    if not known:
        return []
    chances = {name: first_token_chance(model, query, name) for name in names}
    ranked = sorted(names, key=lambda name: (chances[name][2] == true_token, chances[name][0]))
    return [f"{query} {name}" for name in ranked[:count]]


def main(model: str = "openai-community/gpt2", facts: int = 64) -> None:
    quieten()
    loaded, choice = load_model(model, dtype="float32"), Choice()
    builder, chosen = (
        Builder(LocalModel(loaded), choice),
        sample(triples(pararel_relations()), facts, 0),
    )
    first_token_chance(loaded, "A warm", "up")

    start = time.perf_counter()
    rows = builder.build(chosen)
    together = time.perf_counter() - start

    start = time.perf_counter()
    plain = [choose_alone(loaded, t, builder.candidates(t), choice.count) for t in chosen]
    alone = time.perf_counter() - start

    ours = [[f"{f['query']} {f['false_object']}" for f in row["facts"]] for row in rows]
    same = sum(a == b for a, b in zip(ours, plain, strict=True))
    print(f"{facts} facts, {sum(map(bool, plain))} known: {together:.1f} s, against {alone:.1f} s")
    print(f"{alone / together:.1f} times as fast; the same choices for {same} of {facts}")


if __name__ == "__main__":
    typer.run(main)
