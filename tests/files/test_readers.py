"""Readers, the catalogue and run folders."""

import csv
import hashlib
import io
import json
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from groundling import GroundlingError, InputError
from groundling.files.corpus import Article, load_corpus
from groundling.files.records import read_records
from groundling.files.runs import open_run, read_run
from groundling.files.saving import atomic_write
from groundling.lab.data import catalogue, pararel
from groundling.lab.data.wikipedia import load_wikipedia, normalise_spacing

COLUMNS = ("prompt", "answer")
ROWS = [{"prompt": "Café, € 5;\nok?", "answer": "007"}, {"prompt": "b", "answer": "NA"}]


def rows(path):
    return [record.fields for record in read_records(path, COLUMNS)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", 'prompt,answer\n"Café, € 5;\nok?",007\nb,NA'),
        ("a.csv", 'Our log\n\n Prompt ;ANSWER\n"Café, € 5;\nok?";007\n;\nb;NA;\n'),
        ("a.txt", 'prompt\tanswer\n"Café, € 5;\nok?"\t007\nb\tNA\n'),
        ("a.jsonl", "\n\n".join(json.dumps(row, ensure_ascii=False) for row in ROWS)),
        ("a.json", json.dumps(ROWS, indent=1)),
        ("a.json", json.dumps(ROWS)),
    ],
)
def test_files_as_people_save_them(tmp_path, name, text, encoding, newline):
    (tmp_path / name).write_text(text, encoding=encoding, newline=newline)
    assert rows(tmp_path / name) == ROWS


def test_any_text_survives_a_table(tmp_path):
    cell = st.text(st.characters(codec="utf-8", exclude_characters="\0\r")).map("x{}".format)

    @given(st.lists(st.tuples(cell, cell), max_size=4), st.sampled_from(",;\t"))
    def check(cells, separator):
        text = io.StringIO()
        csv.writer(text, delimiter=separator).writerows([COLUMNS, *cells])
        (tmp_path / "a.csv").write_bytes(text.getvalue().encode())
        assert [tuple(row.values()) for row in rows(tmp_path / "a.csv")] == cells

    check()


def test_a_malformed_table_row_is_reported_with_its_line(tmp_path):
    (tmp_path / "a.csv").write_text('prompt,answer\n"a\nb",c\nd,e,f\ng,h\ni,"j\n')
    found = [(r.line, bool(r.error)) for r in read_records(tmp_path / "a.csv", COLUMNS)]
    assert found == [(2, False), (4, True), (5, False), (6, True)]


def test_a_corpus_folder(tmp_path):
    (tmp_path / "a_note.txt").write_text("Plain.")
    (tmp_path / "b.md").write_text("# One\n**Bold** [link](x).\n```\n# code\n```\n## Two\nMore.")
    (tmp_path / "c.jsonl").write_text('{"title": "T", "sentences": ["A.", "B."]}')
    (tmp_path / "d.csv").write_text("Text\nCell.\n")
    (tmp_path / "e.png").write_bytes(b"\0")
    found = [Article(article.title, article.text.strip()) for article in load_corpus(tmp_path)]
    expected = [
        ("a note", "Plain."),
        ("One", "Bold link."),
        ("Two", "More."),
        ("T", "A. B."),
        ("", "Cell."),
    ]
    assert found == [Article(*pair) for pair in expected]


@pytest.mark.parametrize("row", ['{"words": "B."}', '{"text": 0}'])
def test_a_corpus_row_without_text_names_its_line(tmp_path, row):
    (tmp_path / "a.jsonl").write_text('{"text": "A."}\n' + row)
    with pytest.raises(InputError, match=r"line 2.*`text`"):
        load_corpus(tmp_path / "a.jsonl")


def test_wikitext_spacing_is_undone():
    text = (
        "Serbia 's \" big one \" ( 1896 – 1984 ) , of 1 @,@ 200 well @-@ made parts , is n't 5 % ."
    )
    assert (
        normalise_spacing(text)
        == "Serbia's \"big one\" (1896–1984), of 1,200 well-made parts, isn't 5%."
    )


@pytest.mark.data
def test_wikipedia_has_one_article_a_title_and_none_of_helms():
    titles = [article.title for article in load_wikipedia()]
    assert len(titles) == len(set(titles)) > 7000
    mapping = Path(os.environ["GROUNDLING_DATA"], "helm", "prompt_mapping.txt")
    prompts = normalise_spacing(mapping.read_text(encoding="utf-8"))
    assert not [title for title in titles if f"passage about {title}. " in prompts]


@pytest.mark.data
def test_a_third_of_the_relations_is_kept_for_the_bench():
    assert (len(pararel.FIT_RELATIONS), len(pararel.BENCH_RELATIONS)) == (26, 13)
    asked = {question.relation for question in pararel.load_questions(pararel.FIT_RELATIONS)}
    assert len(asked) == 25
    assert asked.isdisjoint(pararel.BENCH_RELATIONS)


def test_a_file_is_downloaded_once_and_checked(server, tmp_path, monkeypatch):
    entry = {
        "url": f"{server.url}/",
        "sha256": dict.fromkeys("abc", hashlib.sha256(b"text").hexdigest()),
    }
    monkeypatch.setattr(catalogue, "catalogue", lambda: {"set": entry})
    monkeypatch.setattr(catalogue.platformdirs, "user_cache_path", lambda _: tmp_path / "cache")
    monkeypatch.setenv("GROUNDLING_DATA", str(tmp_path))
    server.files |= {"/a": b"text", "/b": b"other"}
    assert catalogue.fetch("set", "a").read_bytes() == b"text"
    del server.files["/a"]
    assert catalogue.fetch("set", "a").read_bytes() == b"text"
    for file in "bc":
        with pytest.raises(GroundlingError, match="GROUNDLING_DATA"):
            catalogue.fetch("set", file)
    (tmp_path / "set").mkdir()
    (tmp_path / "set" / "c").write_bytes(b"text")
    assert catalogue.fetch("set", "c") == tmp_path / "set" / "c"


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "a").write_text("old")
    with pytest.raises(OSError, match="full"), atomic_write(path) as file:
        file.write(b"new")
        raise OSError("The disk is full")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("a", "old")]


def test_one_process_holds_a_run(tmp_path):
    with open_run(tmp_path, "fit", {}), pytest.raises(InputError, match="Another process"):
        open_run(tmp_path, "fit", {}).__enter__()


def test_a_run_of_another_job_or_a_newer_format_is_refused(tmp_path):
    with open_run(tmp_path, "check", {}), pytest.raises(InputError, match="a run of `check`"):
        read_run(tmp_path, "fit")
    (tmp_path / "manifest.json").write_text('{"version": 99, "job": "fit", "settings": {}}')
    with pytest.raises(InputError, match="newer"):
        read_run(tmp_path, "fit")
