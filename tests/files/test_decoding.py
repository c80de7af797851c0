"""Bytes to text, and documents of every kind."""

import base64
import gzip

import httpx2
import pytest
from documents import as_pdf, as_word
from hypothesis import given, settings
from hypothesis import strategies as st
from serving import serving

from groundling import InputError, lab
from groundling.files.corpus import load_corpus
from groundling.files.decoding import SAMPLE
from groundling.files.documents import read_document
from groundling.files.sources import read_text

ASCII = "prompt,answer\nHi,So.\n"


@pytest.fixture
def saved_as(tmp_path):
    def save(content, name="a.txt"):
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    return save


@pytest.mark.parametrize("before", [1, 20_000])
@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        *(
            (f"utf-{n}", "Café 🙂 Лев")
            for n in ("8", "8-sig", "16", "16-le", "16-be", "32", "32-be")
        ),
        *(
            ("cp1252", text)
            for text in ("José", "£5", "don’t", "Größe „groß“", "São Paulo", "5\xa0kg")
        ),
    ],
)
def test_unicode_and_western_text_is_found_where_it_shows_late(saved_as, encoding, text, before):
    text = f"{ASCII * before}Who?,{text}\n"
    assert read_text(saved_as(text.encode(encoding))) == text


@pytest.mark.parametrize("rows", [1, 20_000])
@pytest.mark.parametrize(
    ("encoding", "text"),
    [("cp1251", "Лев Толстой."), ("gb18030", "曹雪芹写的。"), ("cp932", "夏目漱石です。")],
)
def test_a_file_in_another_script_is_found_with_a_notice(saved_as, encoding, text, rows, caplog):
    text = ASCII + f"Who?,{text}\n" * rows
    assert read_text(saved_as(text.encode(encoding))) == text
    assert f"a.txt is read as {encoding}" in caplog.text


def test_utf8_survives_wherever_a_sample_ends(saved_as):
    @settings(max_examples=30)
    @given(st.integers(0, 9), st.text("é語🙂\x1b a\n", min_size=1, max_size=5))
    def check(shift, piece):
        text = "x" * shift + piece * ((SAMPLE + 99) // len(piece.encode()))
        assert read_text(saved_as(text.encode())) == text

    check()


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_bytes_past_the_sample_that_do_not_fit_are_shown_and_can_be_named(saved_as, pack):
    text = ASCII * (SAMPLE // len(ASCII) + 1) + "Where?,Café in Tromsø\n"
    path = saved_as(pack(text.encode("cp1252")))
    with pytest.raises(InputError, match=r"decode .*a\.txt .*Where\?,Caf\\xe9.*--encoding"):
        read_text(path)
    with lab.encoding("cp1252"):
        assert read_text(path) == text


@pytest.mark.parametrize(
    "text", [ASCII, "a\x1b[1m b\n", ASCII * (SAMPLE // len(ASCII) + 1) + "Café"], ids=len
)
def test_a_file_that_begins_in_ascii_is_utf8_and_gets_no_notice(saved_as, text, caplog):
    assert read_text(saved_as(text.encode())) == text and not caplog.text


def test_a_named_encoding_that_does_not_fit_is_refused(saved_as):
    with lab.encoding("utf-16"), pytest.raises(InputError, match="Can't decode"):
        read_text(saved_as(ASCII.encode()))


def test_a_named_encoding_settles_the_rest_and_belongs_to_the_run(saved_as, cli, on_tiny, tmp_path):
    log = saved_as("prompt,answer\nKdo?,Dvořák.\n".encode("cp1250"), "a.csv")
    command = "check", log, *on_tiny, "--json", "--out", tmp_path / "s.jsonl"
    assert cli(*command, "--encoding", "windows-1250").rows[0]["text"] == "Dvořák."
    guessed = cli(*command)
    assert "use --encoding" in guessed.err and "other settings (encoding)" in guessed.err
    assert "Unknown encoding 'hex'" in cli(*command, "--encoding", "hex").err
    for name in "iso-2022-jp", "euc-jp":
        with lab.encoding(name):
            assert {read_text(saved_as("夏目漱石".encode(e))) for e in (name, "utf-8")} == {
                "夏目漱石"
            }


@pytest.mark.parametrize(
    ("content", "text"),
    [
        (b"<html>$<span>1,2</span>00 at <span>K</span>orvex", "$1,200 at Korvex"),
        (as_pdf("The mill.", ""), "The mill."),
        (
            as_word("Plans", "", "Two.", table=[("plan", "price"), ("Plus", "$9")]),
            "# Plans\n\nTwo.\n\n| plan | price |\n| --- | --- |\n| Plus | $9 |",
        ),
    ],
    ids=["html", "pdf", "docx"],
)
def test_a_documents_text(saved_as, content, text):
    assert read_document(saved_as(content, "a")) == text


@pytest.mark.parametrize(
    ("content", "message"),
    [(as_pdf("The mill.", "sesame"), "needs a password"), (b"PK\x03\x04", "as a Word file")],
    ids=["pdf", "docx"],
)
def test_one_that_cannot_be_opened_says_why(saved_as, content, message):
    with pytest.raises(InputError, match=message):
        read_document(saved_as(content))


def test_a_folders_other_files_are_named(saved_as, tmp_path, caplog):
    for name in "a.rtf", "b.pptx", ".hidden":
        saved_as(b"x", name)
    saved_as(as_word("Inn"), "c.docx")
    assert [article.text for article in load_corpus(tmp_path)] == ["# Inn"]
    assert f"left out of {tmp_path}: a.rtf, b.pptx." in caplog.text


def test_the_server_reads_a_file_within_its_limits_and_opens_none(monitor, saved_as):
    with serving(monitor, body_bytes=2**16) as address:

        def send(content, name="a"):
            body = {"name": name, "content": base64.b64encode(content).decode()}
            return httpx2.post(f"{address}/v1/documents", json=body)

        name = str(saved_as(b"On the server."))
        assert send(b"Sent.", name).json() == {"name": name, "text": "Sent."}
        assert send(gzip.compress(b"x" * 2**17)).status_code == 413
        assert "over the limit of 1 MiB" in send(gzip.compress(b"x" * 2**22)).text
        bad = httpx2.post(f"{address}/v1/documents", json={"name": "a", "content": "é"})
        assert bad.json()["error"]["param"] == "content"
