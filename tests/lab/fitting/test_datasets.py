"""Entities, automatic labels, and where the two classes are read."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from groundling.files.corpus import Article
from groundling.lab.data.pararel import FactQuestion
from groundling.lab.fitting.datasets.continuations import (
    MAX_TOKENS,
    judge,
    label_continuations,
    request,
)
from groundling.lab.fitting.datasets.entities import find_cuts, load_tagger, passages
from groundling.lab.fitting.datasets.examples import encode_opening, reread
from groundling.lab.fitting.datasets.questions import label_questions
from groundling.lab.fitting.datasets.splices import is_invented
from groundling.lab.fitting.train.tables import follow
from groundling.probes.features import GROUPS, POOLINGS, Features
from groundling.probes.features.group import FeatureReader
from groundling.text.matching import holds_answer
from groundling.text.sentences import sentence_spans
from groundling.text.words import Sources

ARTICLE = Article(
    "Lisbon",
    "Lisbon is the capital of Portugal. It lies on the Atlantic Ocean, where the Tagus ends. "
    "Tourists come from Canada and the United States. An earthquake struck on 1 November 1755, "
    "and killed 30,000 people. The city was neutral in World War II.",
)
ENTITIES = ["Atlantic Ocean", "Tagus", "Canada", "United States", "1 November 1755", "30,000"]


def cuts_by(tagger):
    return find_cuts(passages([ARTICLE]), load_tagger(tagger, torch.device("cpu")), slice(1, None))


@pytest.mark.parametrize("tagger", ["rules", "dslim/bert-base-NER"])
@pytest.mark.model
def test_cuts_skip_the_first_sentence_and_each_first_word(tagger):
    cuts = cuts_by(tagger)
    assert [cut.entity for cut in cuts] == [*ENTITIES, "World War II"]
    assert cuts[0].lead == "Lisbon is the capital of Portugal. It lies on the"


@pytest.mark.parametrize(
    ("text", "entity", "wrong"),
    [
        (" Paris, in France.", "Paris", False),
        (" Lyon.", "Paris", True),
        (" the city of Paris.", "Paris", None),
        (" Parisian streets.", "Paris", True),
        (" 190 metres.", "19", True),
        (" 3.5 metres.", "3", True),
        (" 1985.", "1985", False),
        (" ", "Paris", None),
    ],
)
def test_a_continuation_is_right_only_if_it_opens_with_the_entity(text, entity, wrong):
    assert judge(text, entity) is wrong


@pytest.mark.parametrize(
    ("text", "answer", "holds"),
    [
        ("He is Italian.", "Italy", True),
        ("She lives in Sao Paulo.", "São Paulo", True),
        ("It is in the USA.", "United States of America", True),
        ("It is in Indiana.", "India", False),
        ("It is in Nigeria.", "Niger", False),
        ("It is in Australia.", "Austria", False),
    ],
)
def test_a_reply_may_hold_a_form_of_its_answer(text, answer, holds):
    assert holds_answer(text, [answer]) is holds


def test_a_span_is_invented_only_if_the_original_has_none_of_it():
    original = "It lies on the Tagus in Portugal"
    assert is_invented(" Danube", "Tagus", original)
    assert not is_invented(" upper Tagus", "Tagus", original)
    assert not is_invented(" Portugal coast", "Tagus", original)


@pytest.mark.parametrize("name", ["small", "gpt2"])
@pytest.mark.model
def test_labels_equal_those_of_one_generate_call_each(name, request):
    model, cuts = request.getfixturevalue(name)._model.hookable("generate"), cuts_by("rules")
    expected = [(cut.entity, judge(finish_sentence(model, cut), cut.entity)) for cut in cuts]
    labelled = label_continuations(model, cuts, [model.depth], window=8)
    assert [(example.truth[0], example.wrong) for example, _ in labelled] == [
        (entity, wrong) for entity, wrong in expected if wrong is not None
    ]
    assert {example.wrong for example, _ in labelled} == {False, True}


def finish_sentence(model, cut):
    ids = torch.tensor([encode_opening(model.tokenizer, request(cut.passage.title), cut.lead)])
    output = model.module.generate(ids, max_new_tokens=MAX_TOKENS, do_sample=False)
    text = cut.lead + model.tokenizer.decode(output[0, ids.shape[1] :])
    return text[len(cut.lead) : next(e for _, e in sentence_spans(text) if e > len(cut.lead))]


def test_stopping_early_does_not_change_what_is_read_of_either_class(gpt2):
    model, cuts = gpt2._model, cuts_by("rules")
    early, whole = (label_continuations(model, cuts, [6], window) for window in (4, None))
    assert [(e.wrong, e.pieces) for e, _ in early] == [(e.wrong, e.pieces[:4]) for e, _ in whole]
    assert any(len(e.text) < len(w.text) for (e, _), (w, _) in zip(early, whole, strict=True))


def test_questions_are_labelled_by_the_models_own_reply(small):
    questions = [
        FactQuestion("P36", "What is the capital of France?", "", ("Paris",)),
        FactQuestion("P36", "What is the capital of Spain?", "", ("Zzyzx",)),
    ]
    labelled = label_questions(small._model, questions, [20, "mean"])
    assert [example.wrong for example, _ in labelled] == [False, True]
    again = reread(small._model, [example for example, _ in labelled], [20, "mean"])
    for (_, written), (_, read) in zip(labelled, again, strict=True):
        torch.testing.assert_close(written.states, read.states, rtol=1e-3, atol=1e-2)


@pytest.mark.parametrize("pooling", POOLINGS)
def test_training_and_live_scoring_see_the_same_features(monitor, pooling):
    features = Features.of(pooling, 3)
    (example, readings), *_ = label_continuations(
        monitor._model, cuts_by("rules")[:1], features.layers, window=8
    )
    signals = list(follow(features.cues(Sources([], example.prompt)), example, readings))
    seen = []
    head = SimpleNamespace(groups=features.groups, layer=3, of_one=seen.append)
    reader = FeatureReader(Sources([], example.prompt), features.layers, {"risk": head})
    look = reader.head("risk")
    reader.follower(features.cue_group, GROUPS[features.cue_group]).skip(example.lead)
    for step in readings.steps(example.pieces):
        reader.push(step)
        look()
    live = np.stack(seen)
    torch.testing.assert_close(features.of_sentence(readings, signals), torch.tensor(live))
