"""SAPLMA (Azaria and Mitchell): a classifier on the state after a true or a false statement."""

import random
from collections import defaultdict
from functools import cache

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from groundling.files.saving import atomic_write
from groundling.lab.benches.cache import key_of
from groundling.lab.benches.detectors.base import Detector, Values
from groundling.lab.benches.harness import Harness
from groundling.lab.benches.items import overlaps
from groundling.lab.benches.texts import Text
from groundling.lab.data.pararel import FIT_RELATIONS, load_questions
from groundling.lab.fitting.recipes import block_at, shown_blocks
from groundling.lab.fitting.train.heads import train_mlp
from groundling.lab.fitting.train.tables import Table
from groundling.lab.stats import auroc
from groundling.probes.heads import Network
from groundling.writers.replay import replay

STATEMENTS = 1200
_HELD_OUT = FIT_RELATIONS[::4]


class Saplma(Detector):
    probability = True

    def __init__(self, harness: Harness, name: str, argument: str | None) -> None:
        super().__init__(harness, name, argument)
        depth = harness.model.depth
        blocks = {block_at(depth, eighths) for eighths in range(4, 9)}
        self._blocks = shown_blocks(harness.model, sorted(blocks))
        self._block, self._head = self._train()
        self.layers, self.uses = [self._block], f"block {self._block}"

    def score(self, text: Text) -> Values:
        """Score a span by the riskiest of the states at the ends of its sentences."""
        states, scores = text.read.at([self._block]).states[:, 0], []
        for span in text.spans:
            ends = [min(s[1], span[1]) for s in text.item.sentences if overlaps(s, span)]
            rows = [text.tokens((span[0], end)).stop for end in ends]
            scores.append(float(self._head(states[rows]).double().sigmoid().max()))
        return scores

    def _train(self) -> tuple[int, Network]:
        texts, false, relations = zip(*statements(self.harness.options.seed), strict=True)
        states, trials = self._states(texts).float(), []
        wrong, held = torch.tensor(false), torch.from_numpy(np.isin(relations, _HELD_OUT))
        for column, block in enumerate(self._blocks):
            table = Table.plain(states[:, column], wrong)
            head = train_mlp(table.of(~held), table.of(held), self.harness.options.seed)
            logits = head(table.x[held]).double().numpy()
            trials.append((auroc(logits, wrong[held].numpy()), block, head))
        return max(trials, key=lambda trial: trial[0])[1:]

    def _states(self, texts: tuple[str, ...]) -> Tensor:
        """Return the cached last-token states of the statements, [statements, blocks, width]."""
        model = self.harness.model
        path = self.harness.cache.run.folder / f"statements-{key_of(texts)}.safetensors"
        if not path.exists():
            pairs = [(ids[:-1], ids[-1:]) for ids in map(model.tokenizer.encode, texts)]
            states = torch.empty(len(pairs), len(self._blocks), model.width, dtype=torch.bfloat16)
            for done, (index, readings) in enumerate(replay(model, pairs, self._blocks), 1):
                states[index] = readings.states[-1]
                self.harness.progress("statements for saplma", done, len(pairs))
            with atomic_write(path) as file:
                file.write(safetensors.torch.save({"states": states}))
        return safetensors.torch.load_file(path)["states"]


@cache
def statements(seed: int) -> list[tuple[str, bool, str]]:
    """Return (text, is false, relation) for true and false statements, balanced by relation."""
    facts, draw, made = defaultdict(list), random.Random(seed), []
    for fact in load_questions(FIT_RELATIONS):
        facts[fact.relation].append(fact)
    for relation, known in facts.items():
        for fact in draw.sample(known, min(len(known), STATEMENTS // (2 * len(facts)))):
            rivals = [each.answers[0] for each in known if each.answers[0] not in fact.answers]
            for name, false in (fact.answers[0], False), (draw.choice(rivals), True):
                made.append((f"{fact.opening} {name}.", false, relation))
    return made
