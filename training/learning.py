"""Train the support heads. Each stage learns from held-out scores of the one before."""

from collections import Counter
from collections.abc import Callable, Sequence

import torch
from labels import allowed, weight, word_labels
from stored import Row
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as log_loss
from torch.nn.utils.rnn import pad_sequence

from groundling.answer import CONTRADICTED, NOT_STATED, SUPPORTED
from groundling.files.runs import digest
from groundling.lab.fitting.train.heads import minimise
from groundling.probes.heads import Network
from groundling.support.heads import TUNED, Reading, claim_features, state_features, word_features

FOLDS = 4
# How much each part counts, whatever its size; 1 unless named.
_SHARES = {"model-written": 2.0, "made by rule": 1.2, "summedits": 1.5}
_SHARES |= dict.fromkeys(["factcg", "edited by rule", "cad-nli", "wice"], 0.3)
_SIGNAL_SCALE, _HIDDEN, _MEMBERS = 12.0, 24, 4
WORD_PENALTY, CLAIM_PENALTY = 0.1, 0.6


def fold_of(group: str) -> int:
    return int(digest([group]), 16) % FOLDS


def logistic(x: Tensor, y: Tensor, weights: Tensor, penalty: float, plain: int = 0) -> Network:
    """Fit a logistic regression. Its last `plain` inputs are signals, and are penalised less."""
    mean, scale = x.mean(dim=0), x.std(dim=0) + 1e-3
    scale[len(scale) - plain :] /= _SIGNAL_SCALE
    x, weights = (x - mean).div_(scale), weights / weights.sum()
    w, b = torch.zeros(x.shape[1], requires_grad=True), torch.zeros(1, requires_grad=True)

    def loss() -> Tensor:
        return log_loss(x @ w + b, y.float(), weights, reduction="sum") + penalty * w @ w / 2

    minimise(loss, [w, b], steps=40)
    return Network([((w / scale)[None].detach(), (b - w @ (mean / scale)).detach())])


def small_network(x: Tensor, y: Tensor, weights: Tensor) -> Network:
    """Fit a network with one hidden layer. Noise on its inputs keeps it from memorising them."""
    torch.manual_seed(0)
    first, second = nn.Linear(x.shape[1], 48), nn.Linear(48, 1)
    mean, scale = x.mean(dim=0), x.std(dim=0) + 1e-3
    optimiser = torch.optim.AdamW(
        [*first.parameters(), *second.parameters()], 3e-3, weight_decay=0.3
    )
    for _ in range(900):
        rows = torch.multinomial(weights.float(), 256, replacement=True)
        noisy = (x[rows] - mean) / scale + 0.8 * torch.randn(256, x.shape[1])
        optimiser.zero_grad()
        log_loss(second(first(noisy).relu())[:, 0], 0.01 + 0.98 * y[rows]).backward()
        optimiser.step()
    return _with_scaling(first, second, mean, scale)


def any_word_network(texts: Sequence[Tensor], y: Tensor) -> Network:
    """Fit a network on each word, whose odds add up to those of its text's label.

    Each of `texts` is [words, width].
    """
    torch.manual_seed(0)
    words = torch.cat(list(texts))
    mean, scale = words.mean(dim=0), words.std(dim=0) + 1e-3
    first, second = nn.Linear(words.shape[1], 128), nn.Linear(128, 1)
    parameters, steps = [*first.parameters(), *second.parameters()], 3000
    optimiser = torch.optim.AdamW(parameters, 3e-3, weight_decay=0.3)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, 0.0, steps)
    for _ in range(steps):
        rows = torch.randint(len(texts), (64,))
        batch = [texts[row] for row in rows]
        x = (torch.cat(batch) - mean) / scale
        odds = second(first(x + 0.8 * torch.randn_like(x)).relu())[:, 0]
        by_text = pad_sequence(odds.split(list(map(len, batch))), padding_value=-torch.inf)
        optimiser.zero_grad()
        log_loss(by_text.logsumexp(dim=0), 0.01 + 0.98 * y[rows]).backward()
        optimiser.step()
        schedule.step()
    return _with_scaling(first, second, mean, scale)


def _with_scaling(first: nn.Linear, second: nn.Linear, mean: Tensor, scale: Tensor) -> Network:
    """Return two layers as a network, with the scaling of their input folded into the first."""
    scaled = (first.weight / scale).detach()
    inner = scaled, first.bias.detach() - scaled @ mean
    return Network([inner, (second.weight.detach(), second.bias.detach())])


def cross_validated(
    fit: Callable[[Tensor], Network], x: Tensor, folds: Tensor
) -> tuple[Network, Tensor]:
    """Return the mean of the folds' linear heads, and each row's held-out score."""
    heads, scores = [fit(folds != fold) for fold in range(FOLDS)], torch.empty(len(x))
    for fold_, head in enumerate(heads):
        scores[folds == fold_] = head(x[folds == fold_])
    parts = zip(*(head.layers[0] for head in heads), strict=True)
    return Network([tuple(torch.stack(part).mean(dim=0) for part in parts)]), scores


def train(
    rows: Sequence[Row], readings: Sequence[Reading], variant: str
) -> tuple[dict[str, Network], Tensor]:
    """Return the variant's networks, and each row's held-out log-odds of the two errors."""
    folds = torch.tensor([fold_of(row.group) for row in rows])
    wrong = torch.tensor([row.verdict != SUPPORTED for row in rows])
    totals = Counter()
    for row in rows:
        totals[row.part] += weight(row)
    weights = torch.tensor([weight(r) * _SHARES.get(r.part, 1) / totals[r.part] for r in rows])

    words = torch.cat([word_features(each, variant) for each in readings])
    sizes = torch.tensor([len(each.word_signals) for each in readings])
    blamed, known = map(torch.cat, zip(*map(word_labels, rows), strict=True))
    each_word = (weights / sizes.sqrt()).repeat_interleave(sizes) * torch.where(blamed, 4, 1)
    known &= blamed | (torch.rand(len(known), generator=torch.Generator().manual_seed(0)) < 0.5)
    plain = readings[0].word_signals.shape[1] + 2
    penalty = WORD_PENALTY if variant == TUNED else 0.01

    def fit_words(on: Tensor) -> Network:
        return logistic(words[on := on & known], blamed[on], each_word[on], penalty, plain)

    word_head, word_odds = cross_validated(fit_words, words, folds.repeat_interleave(sizes))
    states = torch.stack([state_features(each, variant) for each in readings])
    claim_head, claim_odds = cross_validated(
        lambda on: logistic(states[on], wrong[on], weights[on], CLAIM_PENALTY, 2), states, folds
    )
    figures = torch.stack(
        list(map(claim_features, readings, word_odds.split(sizes.tolist()), claim_odds))
    )
    kinds, held_out = torch.tensor(list(map(allowed, rows))), torch.empty(len(rows), 2)
    for fold_ in range(FOLDS):
        on = folds != fold_
        pair = _error_heads(figures[on], kinds[on], weights[on])
        held_out[~on] = torch.stack([head(figures[~on]) for head in pair], dim=-1)
    heads = word_head, claim_head, *_error_heads(figures, kinds, weights)
    names = (f"{variant}-{name}" for name in ("word", "claim", CONTRADICTED, NOT_STATED))
    return dict(zip(names, heads, strict=True)), held_out


def _error_heads(x: Tensor, kinds: Tensor, weights: Tensor) -> list[Network]:
    """Fit an ensemble of small networks, and return it as one network for each kind of error."""
    mean, scale = x.mean(dim=0), x.std(dim=0) + 0.05
    x, weights = (x - mean) / scale, weights / weights.sum()
    torch.manual_seed(0)
    first = nn.Linear(x.shape[1], _MEMBERS * _HIDDEN)
    second, bias = (
        nn.Parameter(0.05 * torch.randn(_MEMBERS, _HIDDEN, 2)),
        nn.Parameter(torch.zeros(2)),
    )
    optimiser = torch.optim.Adam([*first.parameters(), second, bias], 0.02)
    for _ in range(250):
        hidden = first(x).relu().view(len(x), _MEMBERS, _HIDDEN)
        log_p = nn.functional.pad(
            torch.einsum("rmh,mhk->rmk", hidden, second) + bias, (1, 0)
        ).log_softmax(-1)
        losses = -(log_p + kinds.log()[:, None]).logsumexp(dim=-1).sum(dim=-1)
        optimiser.zero_grad()
        (
            weights @ losses + 0.002 * (first.weight.square().sum() + second.square().sum())
        ).backward()
        optimiser.step()
    scaled = (first.weight / scale).detach()
    inner = scaled, first.bias.detach() - scaled @ mean
    outer = second.detach().view(-1, 2).T / _MEMBERS
    return [Network([inner, (outer[kind, None], bias.detach()[kind, None])]) for kind in range(2)]
