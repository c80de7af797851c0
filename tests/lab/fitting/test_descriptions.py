"""Long answers that the verifier labels, and other models' text for the observer."""

import json

import pytest
import tiny
import torch
from helpers import SMALL, read_rows, write_rows

from groundling.engines.hf.engine import TransformersEngine
from groundling.engines.readings import Readings
from groundling.files.corpus import Article
from groundling.lab.data.questions import load_everyday
from groundling.lab.fitting.datasets import labelling, others
from groundling.lab.fitting.datasets.descriptions import best_known, decided
from groundling.lab.fitting.datasets.examples import Example
from groundling.probes.file import load_probe
from groundling.support.loading import VerifierLoader

FILLER = " People have written a great deal about it, and many of them go to see it." * 4
SUBJECTS = {
    "Paris": "Paris is the capital and largest city of France. It lies on the river Seine.",
    "Mars": "Mars is the fourth planet from the Sun, in the solar system. It is the Red Planet.",
    "Oxygen": "Oxygen is a chemical element with the symbol O. It is a gas that life needs.",
    "Isaac Newton": "Isaac Newton (1643-1727) was an English mathematician and physicist.",
    "Hamlet": "Hamlet is a tragedy, a play written by William Shakespeare around 1600.",
    "Canada": "Canada is a country in North America. Its capital is Ottawa.",
}


def test_the_subjects_that_others_mention_come_first():
    texts = {
        "Zed": "Zed, Zed, Zed.",
        "Old Town": "Near Ard.",
        "Ard": "By the Old Town.",
        "B": "Ard",
    }
    articles = [Article(title, text + FILLER) for title, text in texts.items()]
    articles += Article("", FILLER), Article("Stub", "Short.")
    found = [each.title for each in best_known(articles, 0)]
    assert (found[:2], {*found[2:]}) == (["Ard", "Old Town"], {"Zed", "B"})


@pytest.mark.model
def test_only_what_the_article_decides_gets_a_label():
    pieces = [
        "Paris is the capital of France.",
        " Its mayor keeps bees on her roof.",
        " It lies on the river Danube.",
        " I hope this helps!",
    ]
    example = Example("descriptions", "Paris", "Tell me about Paris.", "", "", pieces, [], False)
    readings = Readings([0] * 4, torch.zeros(5, 1, 1), torch.zeros(4, 2))
    article = Article("Paris", SUBJECTS["Paris"])
    found = decided((example, readings), article, VerifierLoader(None, "cpu"))
    assert [(each.text, each.wrong) for each, _ in found] == [(pieces[0], False), (pieces[2], True)]
    assert found[1][0].lead == "".join(pieces[:2])


def test_without_the_verifier_there_are_no_descriptions_and_a_warning(caplog):
    model = TransformersEngine(tiny.model(), tiny.tokenizer(tiny.CHATML))
    source = labelling.description_source(model, [Article("Ard", FILLER)], [1], 10, 0)
    assert (source.target, "verifier didn't load" in caplog.text) == (0, True)


@pytest.mark.slow
@pytest.mark.model
def test_a_corpus_gives_long_answers(cli, tmp_path):
    rows = [{"title": title, "text": text + FILLER} for title, text in SUBJECTS.items()]
    asked = [{"prompt": "What is the capital of France?", "truth": "Paris"}]
    out = tmp_path / "p.safetensors"
    command = ["fit", SMALL, "--out", out, "--corpus", write_rows(tmp_path / "c.jsonl", rows)]
    command += "--prompts", write_rows(tmp_path / "q.jsonl", asked), "--tagger", "rules"
    with pytest.MonkeyPatch.context() as patch:  # small talk takes a minute, and isn't the point
        patch.setattr(labelling, "label_smalltalk", lambda *_: [])
        done = cli(*command, "--questions", 0, "--contexts", 0, "--open-book", 0)
    assert done.status == 0, done.err
    labelled = read_rows(tmp_path / "p.safetensors.run" / "descriptions-00000.jsonl")
    assert labelled and {row["group"] for row in labelled} <= SUBJECTS.keys()
    assert load_probe(out).training["examples"]["descriptions"] == len(labelled)


def test_an_observer_learns_from_no_text_of_its_own_and_no_test_question():
    every = others.written_by_others("")
    writers = {json.loads(line)["writer"] for line in others.lines()}
    assert sum(len(every) - len(others.written_by_others(each)) for each in writers) == len(every)
    assert {each.wrong for each in every} == {False, True}
    assert not {each.prompt for each in every} & {q.question for q in load_everyday("test")}
