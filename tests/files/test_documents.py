"""Documents keep their facts."""

import io
import zipfile
from pathlib import Path

import docx
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from reportlab.lib.styles import getSampleStyleSheet
from reportlab.pdfgen.canvas import Canvas
from reportlab.platypus import Paragraph, SimpleDocTemplate, Table

from groundling import InputError
from groundling.files.documents import read_document
from groundling.support.passages import passages_of

PRICES = [["Plan", "Seats", "Price"], ["Solo", "1", "9 euros"], ["Team plus", "12", "1,250 euros"]]


def run(text):
    return f'<w:r><w:t xml:space="preserve">{text}</w:t></w:r>'


def control(inside, properties=""):
    return f"<w:sdt><w:sdtPr>{properties}</w:sdtPr><w:sdtContent>{inside}</w:sdtContent></w:sdt>"


def test_an_inline_control_and_an_exponent():
    text = read_document(Path(__file__).parent / "cases/word-inline-control.docx")
    assert "is 1,250 euros, payable" in text and "10³ bacteria" in text


@pytest.mark.parametrize(
    ("inside", "expected"),
    [
        (
            f'<w:p>{run("By ")}<w:fldSimple w:instr="DATE">{run("3 May")}</w:fldSimple></w:p>',
            "By 3 May",
        ),
        (f"<w:p><w:r><w:instrText>REF a</w:instrText></w:r>{run('Clause 4')}</w:p>", "Clause 4"),
        (control(f"<w:p>{run('Whole.')}</w:p>"), "Whole."),
        (f"<w:p>{run('Name:')}{control(run('Click here'), '<w:showingPlcHdr/>')}</w:p>", "Name:"),
        (f"<w:p><w:moveFrom>{run('Old')}</w:moveFrom><w:ins>{run('New')}</w:ins></w:p>", "New"),
        (
            "<w:p><m:oMath><m:sSup><m:e><m:r><m:t>10</m:t></m:r></m:e>"
            "<m:sup><m:r><m:t>-6</m:t></m:r></m:sup></m:sSup></m:oMath></w:p>",
            "10⁻⁶",
        ),
        (
            f"<w:tbl>{control('<w:tr><w:tc><w:p>' + run('a|b') + '</w:p></w:tc></w:tr>')}</w:tbl>",
            "| a\\|b |\n| --- |",
        ),
    ],
)
def test_word_keeps_what_it_shows(inside, expected, tmp_path):
    document = docx.Document()
    document.element.body.insert(0, parse_xml(f"<w:body {nsdecls('w', 'm')}>{inside}</w:body>")[0])
    document.save(path := tmp_path / "a.docx")
    assert read_document(path) == expected


def test_a_footnote_stands_where_it_is_referred_to(tmp_path):
    document, content = docx.Document(), io.BytesIO()
    reference = f'<w:r {nsdecls("w")}><w:footnoteReference w:id="2"/></w:r>'
    document.add_paragraph("It is free")._p.append(parse_xml(reference))
    document.save(content)
    kind = "http://schemas.openxmlformats.org/officeDocument/2006/relationships/footnotes"
    relation = f'<Relationship Id="n" Type="{kind}" Target="footnotes.xml"/></Relationships>'
    with zipfile.ZipFile(content) as old, zipfile.ZipFile(tmp_path / "a.docx", "w") as new:
        for name in old.namelist():
            is_index = name == "word/_rels/document.xml.rels"
            new.writestr(
                name,
                old.read(name).replace(b"</Relationships>", relation.encode())
                if is_index
                else old.read(name),
            )
        note = f'<w:footnote w:id="2"><w:p>{run("except on Sundays")}</w:p></w:footnote>'
        new.writestr("word/footnotes.xml", f"<w:footnotes {nsdecls('w')}>{note}</w:footnotes>")
    assert read_document(tmp_path / "a.docx") == "It is free (except on Sundays)"


@pytest.mark.parametrize("style", [[("GRID", (0, 0), (-1, -1), 0.5, "black")], []])
def test_a_pdfs_table_keeps_its_rows(style, tmp_path):
    body = getSampleStyleSheet()["BodyText"]
    sentence = "The water of the Ulvsund Marine Station may hold 10<super>3</super> bacteria. " * 4
    parts = [Paragraph(sentence, body), Table(PRICES, 90, style=style), Paragraph("Ask us.", body)]
    SimpleDocTemplate(str(path := tmp_path / "a.pdf")).build(parts)
    texts = [each.text for each in passages_of(read_document(path))]
    assert texts[:4] == ["The water of the Ulvsund Marine Station may hold 10³ bacteria."] * 4
    assert all(word in texts[-2] for word in ("Team plus", "Price", "1,250 euros"))
    assert "9 euros" not in texts[-2] and texts[-1] == "Ask us."


def test_a_pdfs_broken_words_are_joined_and_its_columns_kept_apart(tmp_path):
    canvas = Canvas(str(path := tmp_path / "a.pdf"))
    for x, lines in (
        (50, ["The deposit is refun-", "dable in non-", "EU states."]),
        (320, ["Bikes go", "free."]),
    ):
        for number, line in enumerate(lines):
            canvas.drawString(x, 700 - 14 * number, line)
    canvas.save()
    assert read_document(path) == "The deposit is refundable in non-EU states.\nBikes go free."


def test_a_page_keeps_its_cells_and_exponents(tmp_path):
    rows = "".join(f"<tr><td>{'</td><td>'.join(row)}</td></tr>" for row in PRICES)
    (path := tmp_path / "a.html").write_text(f"<p>10<sup>3</sup> m</p><table>{rows}</table>")
    assert {"10³ m", "Team plus | 12 | 1,250 euros"} <= {*read_document(path).splitlines()}


@pytest.mark.parametrize("name", ["a.rtf", "a.txt"])
def test_rtf_is_refused_by_name(name, tmp_path):
    (path := tmp_path / name).write_text(r"{\rtf1\ansi It costs \b 9\b0  euros.}")
    with pytest.raises(InputError, match=f"{name} is RTF"):
        read_document(path)
