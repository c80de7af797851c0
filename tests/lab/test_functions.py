"""The functions give what the commands print, take what is in memory, and show themselves."""

from html.parser import HTMLParser

import pytest
import tiny
import towns
from benches import labelled_file
from helpers import firms, read_rows, write_rows

from groundling import InputError, Monitor, lab

HOSTILE = "<script>alert(1)</script>"


class Shown(HTMLParser):
    def __init__(self, result):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(result._repr_html_())

    def handle_starttag(self, tag, _attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_a_quiz_of_rows_equals_the_commands(cli, saved, tmp_path):
    file = write_rows(tmp_path / "facts.jsonl", firms(6))
    report = lab.quiz(firms(6), model=saved, modes="next-token")
    done = cli("quiz", file, "--model", saved, "--mode", "next-token", "--json")
    assert report.to_dict()["results"][0]["grounded"]["of"] == 6
    assert (
        report.to_dict()["results"][0]["other"]["share"]
        == done.rows[0]["results"][0]["other"]["share"]
    )
    assert "next-token" in Shown(report).text
    assert report.plot()._repr_png_().startswith(b"\x89PNG")


def test_one_steps_result_feeds_the_next(monitor):
    bare = [{**row, "passage": None, "link": "[X] is beside [Y]."} for row in firms(4)]
    written = lab.passages(bare, style="reworded")
    assert len(written) == 4 and all("Porto" in fact.passage for fact in written)
    linked = lab.multihop(written)
    assert len(linked) == 4 and all("is beside" in fact.passage for fact in linked)
    traces = lab.trace(linked, model=monitor)
    assert {traced.fact.id for traced in traces.traces} == {fact.id for fact in linked}


def test_a_fit_takes_a_loaded_model_and_gives_a_probe_for_it(tmp_path):
    model = towns.trained(), tiny.tokenizer()
    corpus = write_rows(tmp_path / "towns.jsonl", towns.ARTICLES)
    out = str(tmp_path / "towns.safetensors")
    fitted = lab.fit(model, out=out, corpus=corpus, tagger="rules", questions=0, contexts=0)
    assert Monitor(*model, probe=fitted.path).threshold == fitted.summary["threshold"]
    assert "AUROC" in Shown(fitted).text


def test_a_check_writes_its_file_and_counts(monitor, tmp_path):
    rows = [{"prompt": "Hi", "answer": " So."}, {"prompt": "Hi"}]
    out, seen = tmp_path / "scored.jsonl", []
    summary = lab.check(
        write_rows(tmp_path / "a.jsonl", rows), model=monitor, out=out, on_row=seen.append
    )
    assert (summary.scored, summary.bad_input) == (1, 1)
    assert read_rows(out) == [row.to_dict() for row in seen]


def test_a_bench_report_shows_its_detectors(monitor, tmp_path):
    report = lab.bench(labelled_file(tmp_path), model=monitor, detectors="probe")
    assert {"probe", "length"} <= set(Shown(report).text.split())
    assert report.plot()._repr_png_().startswith(b"\x89PNG")


def test_users_text_stays_text_in_a_notebook(monitor):
    answer = monitor.check("Hi", f" It is {HOSTILE}.")
    trace = monitor.trace(f"The {HOSTILE} is", HOSTILE)
    quiz = lab.quiz([{**firms(1)[0], "relation": HOSTILE}], model=monitor, modes="next-token")
    assert not any("script" in Shown(result).tags for result in (answer, trace, quiz))
    assert HOSTILE in Shown(answer).text
    assert f"risk {answer.sentences[0].risk:.2f}" in Shown(answer).text
    assert "table" in Shown(trace).tags


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lab.quiz([{"subject": "Acme"}]), "Fact 1"),
        (lambda: lab.quiz(firms(1), modes="guess"), "Unknown mode"),
        (lambda: lab.quiz(firms(1), model=3), "A model is a name"),
        (lambda: lab.trace([]), "no facts"),
        (lambda: lab.passages(firms(1), limit=0), "1 or more"),
        (lambda: lab.bench([]), "Name a set"),
        (lambda: lab.trace(firms(1), model=(1, 2), ray=True), "name or folder"),
    ],
)
def test_bad_arguments_name_their_fault(call, message):
    with pytest.raises(InputError, match=message):
        call()
