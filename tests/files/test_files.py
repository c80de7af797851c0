"""Files as people save them, and files that nobody should."""

import csv
import datetime
import gzip
import io
import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from documents import as_pdf
from helpers import STORED, assert_same, firms, write_rows
from hypothesis import given, settings
from hypothesis import strategies as st

from groundling import InputError, conversation
from groundling.files import json_rows
from groundling.files import sources as files
from groundling.files.cases import COLUMNS, read_case
from groundling.files.corpus import load_corpus
from groundling.files.documents import read_document
from groundling.files.records import read_records
from groundling.lab.facts.fact import load_facts

ANSWERS = ["007", "NA", "1/2", "=1+1", "Café,\n€ 5"]
ROWS = [{"Question": "Hi", "Response": answer, "Team": "a"} for answer in ANSWERS]


def cases(path):
    return [read_case(record) for record in read_records(path, COLUMNS)]


def as_csv(rows=ROWS):
    text = io.StringIO()
    writer = csv.DictWriter(text, rows[0])
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()


def as_workbook(rows=ROWS):
    book, content = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["Read me first"])
    sheet = book.create_sheet()
    for row in [["Our log"], [], list(rows[0]), *(list(row.values()) for row in rows), []]:
        sheet.append(row)
    for cell in sheet["B"]:
        cell.data_type = "s" if cell.data_type == "f" else cell.data_type
        cell.number_format = "000" if cell.value == 7 else cell.number_format
    book.save(content)
    return content.getvalue()


def as_parquet():
    pq.write_table(pa.Table.from_pylist(ROWS), content := io.BytesIO())
    return content.getvalue()


def as_lines():
    return "".join(f"{json.dumps(row)},\n" for row in ROWS).encode()


FORMS = {
    "a.csv": as_csv,
    "a.xlsx": as_workbook,
    "a.parquet": as_parquet,
    "a.jsonl": lambda: b"```json\n// ours\n" + as_lines() + b"```\n",
    "a.json": lambda: b"# ours\n" + json.dumps(ROWS, indent=1).encode(),
}


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("way", ["plain", "gzip", "standard input"])
def test_every_form_gives_the_same_rows(tmp_path, monkeypatch, name, way):
    path, content = tmp_path / name, FORMS[name]()
    if way == "gzip":
        path, content = tmp_path / f"{name}.gz", gzip.compress(content)
    path.write_bytes(content)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))
    with files.rereadable(files.STDIN if way == "standard input" else path) as readable:
        assert [(case.prompt, case.text) for case in cases(readable)] == [
            ("Hi", a) for a in ANSWERS
        ]


def test_cells_come_as_excel_shows_them(tmp_path):
    values = [7, 1984.0, 0.5, datetime.datetime(2024, 1, 2)]
    (path := tmp_path / "a.xlsx").write_bytes(
        as_workbook([{"prompt": "Hi", "answer": v} for v in values])
    )
    assert [case.text for case in cases(path)] == ["007", "1984", "0.5", "2024-01-02"]


@pytest.mark.parametrize(
    "row",
    [
        {"user_input": "Hi", "response": "So.", "retrieved_contexts": ["A", "B"]},
        {"input": "Hi", "actual_output": "So.", "retrieval_context": "['A', 'B']"},
        {"question": "Hi", "answer": "So.", "output": "Not this.", "contexts": '["A", "B"]'},
        {
            "messages": [
                {"role": "user", "content": "Hi"},
                {"role": "assistant", "content": "So."},
            ],
            "context": ["A", "B"],
        },
    ],
)
def test_the_columns_of_neighbouring_tools(tmp_path, row):
    (case,) = cases(write_rows(tmp_path / "a.jsonl", [row]))
    assert (case.conversation().question, case.text, case.context) == ("Hi", "So.", ["A", "B"])


def test_a_doubtful_column_must_be_mapped_and_the_rest_pass_through(cli, on_tiny, tmp_path):
    row = {"instruction": "Hi", "input": "", "answer": "gold", "My Reply": "=So.", "risk": "@low"}
    (log := tmp_path / "log.csv").write_bytes(as_csv([row]))
    refused = cli("check", log, *on_tiny)
    assert refused.status == 2 and "--column prompt=input" in refused.err
    command = ["check", log, *on_tiny, "--column", "prompt=instruction", "--column=answer=my reply"]
    (scored,) = cli(*command, "--json", "--out", tmp_path / "out.csv").rows
    assert scored["text"] == "=So."
    assert scored["extra"] == {"input": "", "answer": "gold", "risk": "@low"}
    (line,) = csv.DictReader(io.StringIO((tmp_path / "out.csv").read_text("utf-8-sig")))
    assert (line["answer"], line["your_answer"], line["your_risk"]) == ("'=So.", "gold", "'@low")
    assert float(line["risk"]) == scored["risk"]
    assert cli("check", log, *on_tiny).status == 2  # the mapping ended with its command
    assert "OURS=YOURS" in cli("check", log, "--column", "answer").err


@pytest.mark.parametrize("pair", ["context=docs", "contxt=passage"])
def test_a_mapping_that_finds_nothing_is_named(cli, probe_alone, tmp_path, pair):
    log = write_rows(tmp_path / "a.jsonl", [{"prompt": "Hi", "answer": "So.", "passage": "A"}])
    assert cli("check", log, *probe_alone, "--column", pair).err.count(f"{pair} finds nothing") == 1
    assert "finds nothing" not in cli("check", log, *probe_alone, "--column", "context=passage").err


def test_results_may_be_gzipped(cli, on_tiny, tmp_path):
    log = write_rows(tmp_path / "a.jsonl", ROWS)
    for name in ("out.jsonl", "out.csv"):
        for out in name, f"{name}.gz":
            assert cli("check", log, *on_tiny, "--out", tmp_path / out).status == 0
        assert gzip.decompress((tmp_path / out).read_bytes()) == (tmp_path / name).read_bytes()
    assert (
        cli("label", "export", tmp_path / "out.jsonl.gz", "--out", tmp_path / "s.csv").status == 0
    )


def test_what_comes_on_standard_input_is_told_by_its_content(cli, tmp_path, monkeypatch):
    traces, scored = STORED / "traces-1.jsonl", (STORED / "scored-1.jsonl").read_text()
    piped = cli("trace", "-", "--json", stdin=traces.read_text())
    assert piped.rows == cli("trace", traces, "--json").rows
    assert "1 answers" in cli("label", "export", "-", "--out", tmp_path / "a.csv", stdin=scored).err
    twice = cli("ask", "--context", "-", stdin="A note.")
    assert twice.status == 2 and "only one input" in twice.err
    for content, texts in [
        (b'{"text": "A."}\n{"text": null}\n{"text": "B."}', ["A.", "B."]),
        (b"Notes\nContent\nA mill.", ["Notes\nContent\nA mill."]),
    ]:
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))
        assert [article.text for article in load_corpus(files.STDIN)] == texts


def test_a_relation_may_be_typed_in_several_ways(tmp_path, caplog):
    names = ["SEAT", "seat", "seat.", "seat", "head"]
    rows = [fact | {"relation": name} for fact, name in zip(firms(5), names, strict=True)]
    facts = load_facts(write_rows(tmp_path / "a.jsonl", rows), pytest.fail)
    assert [fact.relation for fact in facts] == ["seat"] * 4 + ["head"]
    assert "`SEAT` is read as `seat`" in caplog.text
    stored = write_rows(tmp_path / "b.jsonl", [row | {"version": 1} for row in rows])
    assert [fact.relation for fact in load_facts(stored, pytest.fail)] == names


def test_a_document_reads_like_a_clean_one_and_keeps_its_offsets(monitor):
    clean, saved = "The café is\nin Porto.", "The cafe\u0301\xa0is  \r\nin Porto."
    assert_same(*(monitor.check("Where?", " In Porto.", context=text) for text in (clean, saved)))
    assert conversation.converse("Where?", saved).documents == [saved]


def test_a_trailing_comma_is_named(tmp_path):
    (path := tmp_path / "a.jsonl").write_text('{"a": 1, }')
    assert "a comma stands before the closing }" in next(read_records(path, ["a"])).error
    path.write_text('[\n{"a": 1},\n{"a": [1,]}]')
    with pytest.raises(InputError, match=r"line 3.*comma"):
        list(read_records(path, ["a"]))


def test_a_space_after_each_separator(tmp_path):
    (path := tmp_path / "a.csv").write_text('prompt, answer\nHi, "So, then."\n')
    assert cases(path)[0].text == "So, then."
    path.write_text("prompt,answer\nThe river is, long.\0\n")
    assert cases(path)[0].text == " long.\0"


def test_pandas_nan_is_an_empty_cell(cli, on_tiny, tmp_path):
    (log := tmp_path / "a.jsonl").write_text(
        '{"prompt": "Hi", "answer": "So.", "context": NaN, "x": 1e999}'
    )
    (row,) = cli("check", log, *on_tiny, "--json").rows
    assert row["sentences"][0]["grounding"] is None and row["extra"] == {"x": "1e999"}


def test_documents_may_be_pages_or_pdfs(tmp_path, caplog):
    page = "<html><style>p {}</style><script>run()</script><p>The caf&eacute;\n<b>is</b> old."
    (tmp_path / "a.htm").write_text(page)
    (tmp_path / "b.pdf").write_bytes(as_pdf("The mill is\nin Porto."))
    (tmp_path / "scan.pdf").write_bytes(as_pdf(""))
    texts = [article.text for article in load_corpus(tmp_path)]
    assert texts == ["The café is old.", "The mill is in Porto."]
    with pytest.raises(InputError, match="OCR"):
        read_document(tmp_path / "scan.pdf")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", b"x" * 300, "a line of over 200"),
        ("a.json", b"[\n" + b"{},\n" * 500, "Save it as JSON Lines"),
        ("a.csv.gz", gzip.compress(b"prompt,answer\n" * 9, mtime=0)[:-9], "cut short"),
        ("a.xlsx", b"PK\x03\x04", "Excel workbook"),
        ("a.xls", b"\xd0\xcf\x11\xe0", "old Office file"),
        ("a.parquet", b"PAR1\x15", "as Parquet"),
        ("a.parquet", as_parquet().replace(b"007", b"\xa907"), "as Parquet"),
        ("a.csv", b"\x89PNG\r\n\x1a\n\0\0", "binary data"),
    ],
)
def test_what_is_too_large_or_damaged_is_named(tmp_path, monkeypatch, name, content, message):
    monkeypatch.setattr(files, "LONGEST_LINE", 200)
    monkeypatch.setattr(json_rows, "LARGEST_FILE", 1000)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        list(read_records(tmp_path / name, COLUMNS))


@pytest.mark.parametrize("depth", [100, 100_000])
def test_a_row_that_is_too_deep_fails_alone(tmp_path, depth):
    (path := tmp_path / "a.jsonl").write_text(
        f'{{"a": {"[" * depth}{"]" * depth}}}\n{{"a": [[1]]}}'
    )
    assert [r.error for r in read_records(path, ["a"])] == [json_rows.TOO_DEEP, None]


def test_a_page_that_the_parser_refuses_is_named(tmp_path):
    (path := tmp_path / "a.html").write_text('<?xmlx version="1.0" encoding="utf-8"?><html>A')
    with pytest.raises(InputError, match=r"a\.html as HTML"):
        read_document(path)


def test_a_huge_prompt_is_refused_before_it_is_tokenised(monitor, monkeypatch):
    monkeypatch.setattr(
        monitor._model.tokenizer, "encode_prompt", lambda _: pytest.fail("tokenised")
    )
    with pytest.raises(InputError, match="the limit is 8,388,608"):
        monitor.check("Hi", "So.", context=["a" * (conversation.LONGEST_TEXT // 2)] * 2)


_SCRAPS = [b"prompt", b"answer", b"messages", b"context", b"```", b"NaN", b"\xff\xfe", b"\x1f\x8b"]
_SCRAPS += [bytes([byte]) for byte in b"\"',;\t\n\r\0[]{}:#\\ 1\xe9"]


@st.composite
def mangled(draw, content):
    edit = st.tuples(st.integers(0, len(content)), st.integers(0, 30), st.sampled_from(_SCRAPS))
    for start, size, scrap in draw(st.lists(edit, min_size=1, max_size=6)):
        content = content[:start] + scrap + content[start + size :]
    return content


@pytest.mark.parametrize("name", ["a.pdf", "a.html", "a.md"])
def test_a_mangled_document_gives_text_or_a_clear_error(tmp_path, name):
    page = '<?xml version="1.0" encoding="utf-8"?><html><ol start="2"><li><td>caf&#233;\n# [A](b)'
    (path := tmp_path / name).write_text(page)
    if name == "a.pdf":
        path.write_bytes(as_pdf("The mill."))

    @settings(max_examples=settings().max_examples // 4)
    @given(mangled(path.read_bytes()))
    def check(content):
        path.write_bytes(content)
        try:
            assert all(article.text.encode() for article in load_corpus(path))
        except InputError as error:
            assert name in str(error)

    check()


@pytest.mark.parametrize("name", FORMS)
def test_a_mangled_file_gives_rows_or_a_clear_error(tmp_path, name):
    path = tmp_path / name

    @given(mangled(FORMS[name]()))
    def check(content):
        path.write_bytes(content)
        try:
            for record in read_records(path, COLUMNS):
                assert json.dumps([record.fields, record.extra], allow_nan=False)
                assert record.error or read_case(record).conversation().messages
        except InputError as error:
            assert str(error)

    check()
