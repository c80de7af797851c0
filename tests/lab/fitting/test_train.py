"""Splits, heads, calibration and metrics, against scikit-learn where it has the same."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from groundling.engines.readings import Readings
from groundling.lab.fitting.datasets.examples import Example
from groundling.lab.fitting.train.calibration import calibrate, platt
from groundling.lab.fitting.train.heads import Penalty, train_linear
from groundling.lab.fitting.train.splits import FOLDS, TEST, assign_folds
from groundling.lab.fitting.train.tables import Table
from groundling.lab.stats import auroc, calibration_error, interval
from groundling.probes.features import Features
from groundling.probes.pool import Pool


def scored(count, seed=0):
    """Scores, and labels whose true log-odds are 2 * score - 1."""
    random = np.random.default_rng(seed)
    scores = random.normal(size=count)
    return scores, random.random(count) < 1 / (1 + np.exp(1 - 2 * scores))


def example(source, group):
    return Example(source, group, "", "", "", [], [], wrong=False)


def test_an_articles_fold_depends_on_its_title_alone():
    articles = [example("continuations", f"Title {n}") for n in range(700)]
    folds = assign_folds(articles)
    assert list(assign_folds(articles[::-2] * 2)) == list(folds[::-2]) * 2
    assert set(folds) == {TEST, *range(FOLDS)}
    assert 70 < (folds == TEST).sum() < 130


def test_a_relation_is_in_one_fold():
    folds = assign_folds([example("questions", f"P{n % 6}") for n in range(12)])
    assert list(folds[:6]) == list(folds[6:])
    assert set(folds) == set(range(FOLDS))


def test_the_seven_poolings_are_as_published():
    states = torch.randn(5, 3, 4, generator=torch.Generator().manual_seed(0))  # token, block, width
    expected = {
        "mean-all": states.mean(dim=(0, 1)),
        "mean-ends": states[:, [0, 2]].mean(dim=(0, 1)),
        "mean": states[:, 2].mean(dim=0),
        "mean-first": states[:, 0].mean(dim=0),
        "last": states[-1, 2],
        "last-all": states[-1].mean(dim=0),
        "mean-last": (states[:, 2].mean(dim=0) + states[-1, 2]) / 2,
    }
    layers = {1: states[:, 0], 3: states[:, 2], "mean": states.mean(dim=1)}
    for pooling, vector in expected.items():
        features = Features.of(pooling, 3)
        hooked = torch.stack([layers[layer] for layer in features.layers], dim=1)
        readings = Readings([0] * 5, torch.cat([hooked[:1], hooked]), torch.zeros(5, 2))
        torch.testing.assert_close(features.of_sentence(readings, [])[-1], vector)


def test_the_linear_head_is_logistic_regression():
    scores, wrong = scored(3000)
    x = np.column_stack([5 * scores + 3, np.random.default_rng(1).normal(size=(3000, 4))])
    rows, labels = torch.tensor(x).float(), torch.tensor(wrong).float()
    head = train_linear(Table.plain(rows, labels), Penalty(1500, 15))
    standard = (x - x.mean(axis=0)) / x.std(axis=0)
    expected = LogisticRegression(C=1 / 1500).fit(standard, wrong).decision_function(standard)
    assert head(rows).numpy() == pytest.approx(expected, abs=0.01)


def test_a_sentences_label_teaches_which_token_is_to_blame():
    x = torch.randn(12_000, 3, generator=torch.Generator().manual_seed(0))
    owner, guilty = torch.arange(12_000) // 6, x[:, 0] > 1.2
    wrong = guilty.view(-1, 6).any(dim=1).float()
    head = train_linear(replace(Table.plain(x, wrong), owner=owner), Penalty(1500, 15))
    assert auroc(head(x).numpy(), guilty.numpy()) > 0.98


@given(st.lists(st.tuples(st.floats(-9, 9), st.sampled_from([0, 0.2, 1])), min_size=1, max_size=12))
def test_training_and_live_scoring_pool_a_sentence_alike(tokens):
    logits, weights = torch.tensor(tokens).T
    table = Table.plain(logits[:, None], torch.zeros(1))
    table = replace(table, owner=torch.zeros(len(tokens), dtype=torch.long), claim=weights)
    pool = Pool(per_token=True)
    live = [pool.push(*token) for token in tokens][-1]
    assert float(table.scores(logits)) == pytest.approx(live, abs=1e-4)
    assert float(logits.min()) - 1e-4 <= live <= float(logits.max()) + 1e-4


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans()), max_size=30))
def test_auroc_with_ties(pairs):
    scores, wrong = map(np.array, zip(*pairs, (2, True), (3, False), strict=True))
    assert auroc(scores, wrong) == pytest.approx(roc_auc_score(wrong, scores))


def test_calibration_error_by_hand():
    risks, wrong = np.array([0.05, 0.05, 0.95, 1.0]), np.array([False, True, True, True])
    assert calibration_error(risks, wrong) == pytest.approx((0.9 + 0.05) / 4)


def test_copies_of_an_example_do_not_narrow_the_interval():
    scores, wrong = scored(200)
    groups = [str(n) for n in range(200)]
    low, high = interval(auroc, scores, wrong, groups)
    assert low < auroc(scores, wrong) < high
    copied = interval(auroc, np.tile(scores, 5), np.tile(wrong, 5), groups * 5)
    assert copied == pytest.approx((low, high))


def test_platt_scaling_finds_the_true_odds_and_never_turns_them_over():
    scores, wrong = scored(20_000)
    assert platt(scores, wrong) == pytest.approx((2, -1), abs=0.1)
    assert platt(-scores, wrong)[0] > 0


@pytest.mark.parametrize("sentences", [1, 2, 5, 20, 100])
def test_right_answers_of_any_length_are_flagged_at_most_at_the_stated_rate(sentences):
    calibration = calibrate("made up", *scored(20_000), false_alarm_rate=0.1)
    scores, wrong = scored(20_000, seed=1)
    right = [calibration.risk(score) for score in scores[~wrong]]
    answers = np.random.default_rng(2).choice(right, (2000, sentences)).tolist()
    rate = np.mean([calibration.flags_answer(answer) for answer in answers])
    assert (0.07 if sentences <= 64 else 0.02) < rate < 0.13
