"""The page of `check --html`, in Chromium."""

import csv

import pytest
from helpers import write_rows
from pages import MARKUP, assert_legible, assert_only_text
from playwright.sync_api import expect

from groundling import lab
from groundling.files.records import Record
from groundling.lab.checks.review import review_page

pytestmark = pytest.mark.slow

TURNS = [
    {"role": role, "content": f"Said by the {role}."} for role in ("system", "user", "assistant")
]


@pytest.fixture
def report(page, cli, probe_alone, tmp_path):
    def open_(rows, status=0):
        log, html = write_rows(tmp_path / "log.jsonl", rows), tmp_path / "log.html"
        done = cli(
            "check", log, *probe_alone, "--html", html, "--out", tmp_path / "s.jsonl", "--json"
        )
        assert done.status == status, done.err
        page.goto(html.as_uri())
        return done.rows

    return open_


def numbered(count):
    return [{"prompt": f"=Number {n}?", "answer": f'It is "{n}", then.'} for n in range(count)]


def test_a_row_shows_all_its_turns_and_documents_also_with_an_error(page, report):
    asked = {"prompt": [*TURNS, TURNS[1]], "context": ["One.", {"id": "b.md", "text": "Two."}]}
    odd = {"id": MARKUP, "prompt": MARKUP, "context": f"See {MARKUP}", "answer": MARKUP}
    report([asked | {"answer": "So."}, asked | {"answer": " "}, {"prompt": "Lost?"}, odd], 2)
    expect(page.locator("#tally")).to_contain_text("2 scored")
    page.get_by_label("Order").select_option("as in the file")
    for row in page.locator("article").all()[:2]:
        expect(row.locator(".message")).to_contain_text(["system", "user", "assistant", "user"])
        expect(row.locator("summary")).to_contain_text(["document 1", "b.md"])
        row.get_by_text("b.md").click()
        expect(row.locator(".document")).to_have_text("Two.")
    expect(page.locator("article", has_text="Line 3")).to_contain_text("Lost?")
    page.locator(".sentence").last.click()
    page.locator("article summary").last.click()
    expect(page.locator(".document").last).to_contain_text("<b>bold</b>")
    assert_only_text(page)


def test_search_and_filters_survive_back_and_a_reload(page, report):
    scored = report([*numbered(60), {"prompt": "Lost?"}], 2)
    page.get_by_role("button", name="Show more").click()
    expect(page.locator("article")).to_have_count(61)
    highest = max(row.get("risk") or 0 for row in scored)
    expect(page.locator(".verdict").first).to_contain_text(f"{highest:.2f}")
    expect(page.locator("#rows > h2 + article")).to_contain_text("Not scored")  # apart
    expect(page.locator("#narrowed")).to_contain_text("unchecked or not scored: 1")
    page.get_by_label("Order").select_option("as in the file")
    page.get_by_label("Search").press_sequentially("NUMBER 5")
    page.get_by_label("Show").select_option("error")
    expect(page.locator("#count")).to_have_text("0 rows of 61")
    page.go_back()
    for leave in lambda: None, page.reload, lambda: (page.goto("about:blank"), page.go_back()):
        leave()
        expect(page.locator("#count")).to_have_text("11 rows of 61")
        expect(page.get_by_label("Search")).to_have_value("NUMBER 5")
        expect(page.get_by_label("Order")).to_have_value("file")
    page.go_back()
    expect(page.locator("#count")).to_have_text("61 rows of 61")


def test_right_to_left_sentences_come_in_their_order(page, report):
    report([{"prompt": "שלום?", "answer": "הנהר ארוך. העיר ישנה."}, *numbered(1)])
    page.get_by_label("Order").select_option("as in the file")
    first, second = (each.bounding_box()["x"] for each in page.locator(".sentence").all()[:2])
    assert first > second > page.locator(".sentence").last.bounding_box()["x"]
    assert_legible(page, "right-to-left")


def test_a_reviewer_labels_the_sample_and_calibrate_reads_the_sheet(
    page, report, cli, saved, tmp_path
):
    report(numbered(24))
    page.get_by_label("Show").select_option("the sample to label")
    expect(page.locator("article .score")).to_have_count(0)
    for number, row in enumerate(page.locator("article").all()[:22]):
        row.get_by_role("button", name="wrong" if number % 2 else "right").dispatch_event("click")
    page.reload()
    expect(page.locator("#progress")).to_contain_text("22 answers labelled. calibrate has enough.")
    assert_legible(page, "labelling")
    with page.expect_download() as download:
        page.get_by_role("button", name="Save the sheet").click()
    download.value.save_as(sheet := tmp_path / "labels.csv")
    rows, scored = list(csv.DictReader(sheet.open(encoding="utf-8-sig"))), tmp_path / "s.jsonl"
    exported = lab.export_labels(scored, out=tmp_path / "exported.csv").rows
    assert [(r["id"], r["answer"]) for r in rows] == [(r["id"], r["answer"]) for r in exported]
    assert rows[0]["prompt"].startswith("'=Number")
    probes = "--probe", saved / "probe.safetensors", "--out", tmp_path / "new.safetensors"
    (found,) = cli("calibrate", scored, sheet, *probes, "--json").rows
    assert (found["labels"]["right"], found["labels"]["wrong"], found["unrated"]) == (11, 11, 2)
    assert cli("label", "import", sheet, "--out", tmp_path / "labelled.jsonl").status == 0


def test_ten_thousand_rows_build_one_screenful_and_hold_a_document_once(page, monitor, tmp_path):
    answer, document = monitor.check("Hi", " So."), "The mill is old. " * 300
    with review_page(html := tmp_path / "a.html") as written:
        for n in range(10_000):
            row = {"prompt": f"Question {n}?", "answer": " So.", "context": document}
            written.add(answer, Record(n, row), 0.5)
    assert html.read_text().count(document) == 1
    page.goto(html.as_uri())
    expect(page.locator("article")).to_have_count(50)
    page.get_by_label("Search").fill("question 9999")
    expect(page.locator("article")).to_have_count(1)


def test_verdicts_are_summed_up_and_show_what_decided_them(page, small, tmp_path):
    """The first context is too long for the model, so the page has no tokens to draw on."""
    context = "Rain fell 🙂 all day. " * 2500 + "The Rose Inn has 14 rooms."
    rows = [
        {"prompt": "How big?", "answer": "The Rose Inn has 90 rooms [4].", "context": context},
        {"prompt": "How big?", "answer": "It has 14 rooms. Enjoy!", "context": context[-26:]},
    ]
    lab.check(write_rows(tmp_path / "a.jsonl", rows), model=small, html=tmp_path / "a.html")
    page.goto((tmp_path / "a.html").as_uri())
    summary = ["supported11", "contradicted11", "no claim11", "citation doesn't hold11"]
    expect(page.locator("#verdicts tr")).to_have_text(summary)
    expect(page.locator(".answer .flagged")).to_have_text("90")
    page.locator(".sentence").first.click()
    expect(page.locator("mark.deciding")).to_have_text("The Rose Inn has 14 rooms.")
    expect(page.locator("mark.deciding")).to_be_in_viewport()
    expect(page.locator(".details .problem")).to_have_text("[4] names no document.")
    page.get_by_text("What the marks mean").click()
    assert_legible(page, "report")
    page.get_by_role("link", name="contradicted").click()
    expect(page.locator("#count")).to_have_text("1 row of 2")
