"""The review page as a team uses it: the overview, shared labels, and the way back."""

import csv
import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from helpers import write_rows
from pages import MARKUP, assert_legible, assert_only_text
from playwright.sync_api import expect

from groundling import lab
from groundling.answer import Answer, Citation, DocumentSource, Sentence, Support, SupportSpan
from groundling.files.records import Record
from groundling.lab.checks.review import review_page
from groundling.scoring.verdict import unchecked_answer
from groundling.text.sentences import sentence_spans

pytestmark = pytest.mark.slow

PRICES = "# Prices\n\n| Plan | Price |\n|---|---|\n| Solo | 9 euros |\n| Team | 40 euros |"
HOURS = "The desk opens at **nine** on weekdays."
CALL = {"id": "c", "function": {"name": "find_plan", "arguments": '{"plan": "Team"}'}}


def judged(number, text, is_wrong):
    """The first sentence is the wrong one, if any is. It cites the other document."""
    deciding = (SupportSpan(0, PRICES.index("| Team"), len(PRICES), "prices.md"),)
    sentences = []
    for start, end in sentence_spans(text):
        is_bad = is_wrong and not sentences
        risk = 0.6 + number % 40 / 100 if is_bad else 0.05
        support = Support("contradicted" if is_bad else "supported", 1 - risk, deciding)
        cited = (Citation("[2]", 1, False),) * ("[2]" in text[start:end])
        sentences.append(
            Sentence(text[start:end], start, end, risk, is_bad, None, None, support, cited)
        )
    sources = (
        DocumentSource(0, "context", name="prices.md"),
        DocumentSource(1, "context", name="hours.md"),
    )
    answer = Answer(
        f"chat-{number}", text, sentences[0].risk, is_wrong, "m", False, "c", (*sentences,), ()
    )
    return replace(answer, documents=sources)


def build(path, numbers, text=None):
    """Model `new` is wrong in half of its answers, and `old` in a tenth. One in 25 is unchecked."""
    with review_page(path) as page:
        for line, n in enumerate(numbers, 1):
            model, is_wrong = ("new", n % 4 == 1) if n % 2 else ("old", n % 20 == 0)
            said = (
                text or f"Team costs **{n} euros** a month{' [2]' * (n % 100 == 1)}. Solo costs 9."
            )
            messages = [
                {"role": "user", "content": f"What does {'Team' if is_wrong else n} cost?"},
                {"role": "assistant", "content": None, "tool_calls": [CALL]},
                {"role": "tool", "tool_call_id": "c", "content": '{"price_euros": 40}'},
            ]
            context = [{"id": "prices.md", "text": PRICES}, {"id": "hours.md", "text": HOURS}]
            fields = {"prompt": messages, "answer": said, "context": context, "model": model}
            time = datetime(2027, 1, 4, tzinfo=UTC) + timedelta(minutes=2 * n)
            extra = {"time": time.isoformat(), "metadata": {"team": f"team {n % 3}"}}
            answer = (
                unchecked_answer(said, "m", "overloaded")
                if n % 25 == 24
                else judged(n, said, is_wrong)
            )
            page.add(answer, Record(line, fields, extra=extra), 0.5)
    return path.as_uri()


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    return build(tmp_path_factory.mktemp("page") / "large.html", range(5000))


def label(page, number, name):
    page.locator("article").nth(number).get_by_role("button", name=name).last.dispatch_event(
        "click"
    )


def saved_sheet(page, path):
    with page.expect_download() as download:
        page.get_by_role("button", name="Save the sheet").click()
    download.value.save_as(path)
    return [row for row in csv.DictReader(path.open(encoding="utf-8-sig")) if row["label"]]


@pytest.mark.parametrize("width", [1280, 375])
def test_the_overview_leads_to_what_goes_wrong(page, large, width):
    page.set_viewport_size({"width": width, "height": 900})
    page.goto(large)
    expect(page.locator("#over-time tbody tr")).to_have_count(7)
    expect(page.locator("#by-column tbody tr")).to_have_text(["new2,50050%4%", "old2,50010%4%"])
    expect(page.locator("#by-document tbody tr")).to_have_text(["prices.md1,450"])
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert_legible(page, f"overview-{width}", whole=False)
    page.locator("#by-question").get_by_role("link", name="What does Team cost?").click()
    expect(page.locator("#count")).to_have_text("1,450 rows of 5,000")
    expect(page.locator("article").first).to_be_in_viewport()
    page.locator(".sentence").first.click()
    expect(page.locator(".details td mark.deciding")).to_have_text(["Team", "40 euros"])
    expect(page.locator(".call").first).to_have_text(
        'find_plan {"plan": "Team"}{"price_euros": 40}'
    )
    assert_legible(page, f"row-{width}", whole=False)
    page.go_back()
    page.locator("#column").select_option("metadata.team")
    page.locator("#by-column").get_by_role("link", name="team 2").click()
    expect(page.locator("#count")).to_have_text("1,666 rows of 5,000")
    page.get_by_role("link", name="Show all").click()
    for search, count in ("NEW", "2,500"), ("hours.md", "5,000"):
        page.get_by_label("Search").fill(search)
        expect(page.locator("#count")).to_have_text(f"{count} rows of 5,000")
    page.get_by_label("Show").select_option("miscited")
    expect(page.locator("#count")).to_have_text("50 rows of 5,000")
    assert "".join(page.locator("article").first.locator(".miscited").all_inner_texts()) == "[2]"


def test_back_and_a_reload_keep_the_place_and_what_was_open(page, large):
    page.goto(large)
    page.get_by_role("button", name="Show more").click()
    row = page.locator("article").nth(70)
    title = row.locator("h2").inner_text()
    row.get_by_text("hours.md").click()
    row.locator(".sentence").last.click()
    top = page.evaluate("scrollY")

    def away_and_back():
        page.locator("#verdicts a").first.dispatch_event("click")
        expect(page.locator("article")).to_have_count(50)
        page.go_back()

    for leave in page.reload, away_and_back:
        leave()
        expect(row.locator("h2")).to_have_text(title)
        expect(row.locator(".details")).to_contain_text("Sentence 2")
        expect(row.locator("details strong")).to_have_text("nine")
        assert page.evaluate("scrollY") == pytest.approx(top, abs=2)


def test_labels_outlast_another_tab_and_a_rebuilt_page(browser, tmp_path):
    with browser.new_context() as context:
        first, second, path = context.new_page(), context.new_page(), tmp_path / "a.html"
        for page in first, second:
            page.goto(build(path, range(24)))
        for number in range(20):
            label(first, number, "right")
        label(second, 20, "wrong")
        for page in first, second:
            expect(page.locator("#progress")).to_contain_text(
                "21 answers labelled. calibrate needs 9 more wrong"
            )
        first.goto("about:blank")
        first.goto(build(path, [101, *range(24)]))
        expect(first.locator("#progress")).to_contain_text("21 answers labelled")


def test_labels_by_keyboard_reach_the_sheet_and_another_browser(page, browser, tmp_path):
    page.goto(address := build(tmp_path / "a.html", range(6)))
    for key in "jwjj":
        page.keyboard.press(key)
    page.locator("article:focus .sentence").first.focus()
    page.keyboard.press("r")
    expect(page.locator("article").nth(2).locator(".label").first).to_have_text("labelled right")
    page.locator("article").nth(1).locator(".sentence").last.click()
    page.get_by_role("group", name="Sentence 2 is").get_by_role("button", name="wrong").click()
    sheet = tmp_path / "labels.csv"
    rows = {row["log_id"]: row for row in saved_sheet(page, sheet)}
    assert {id: row["label"] for id, row in rows.items()} == {
        "chat-5": "wrong",
        "chat-1": "wrong",
        "chat-0": "unverifiable",
    }
    lab.import_labels(sheet, out=tmp_path / "labelled.jsonl")
    found = {row["id"]: row for row in map(json.loads, (tmp_path / "labelled.jsonl").open())}
    marked = {
        n: [(found[n]["answer"][s["start"] :][:4], s.get("label")) for s in found[n]["spans"]]
        for n in (1, 2)
    }
    assert marked == {1: [("Solo", "unverifiable")], 2: [("Solo", None), ("Team", "unverifiable")]}
    with browser.new_context() as context:
        (other := context.new_page()).goto(address)
        label(other, 0, "right")
        label(other, 5, "right")
        sheet.write_text(sheet.read_text("utf-8").replace('","', '";"'), "utf-8")  # as Excel may
        other.get_by_label("Load a sheet").set_input_files(sheet)
        expect(other.locator("#loaded")).to_contain_text("Loaded 2 labels. 1 differed from yours")
        merged = {row["log_id"]: row for row in saved_sheet(other, tmp_path / "merged.csv")}
        assert len(merged) == 4 and merged["chat-1"]["spans"] == rows["chat-1"]["spans"]
        other.get_by_label("Load a sheet").set_input_files(write_rows(tmp_path / "b.csv", [{}]))
        expect(other.locator("#loaded")).to_contain_text("no sheet of labels")


def test_the_labels_of_an_earlier_page_are_taken_over(page, tmp_path):
    page.goto(build(tmp_path / "a.html", range(3)))
    page.evaluate(
        "localStorage.setItem('groundling 3 a1', JSON.stringify({[rows[0].ticket]: 'wrong'}))"
    )
    page.reload()
    expect(page.locator("#progress")).to_contain_text("1 answer labelled")


def test_markdown_is_shown_and_can_do_nothing(page, tmp_path):
    text = (
        "## Plans 🙂\n\n1. See [this](javascript:alert(1)) and ![a](http://127.0.0.1:1/a.png).\n"
        "   - It is 2 * 3 * 4, in `a_b`.\n2. It is *cheap*.\n\n| Plan | Price |\n|--|--|\n"
        f"| Team | **40** euros |\n\n```sh\npay --now\n```\n\n> {MARKUP}"
    )
    page.goto(build(tmp_path / "a.html", [0], text))
    answer = page.locator(".answer")
    shown = {
        "h4": "Plans 🙂",
        "ol ul li": "It is 2 * 3 * 4, in a_b.",
        "em": "cheap",
        "td strong": "40",
    }
    for selector, words in (shown | {"pre": "pay --now", "blockquote": "<b>bold</b>"}).items():
        expect(answer.locator(selector)).to_contain_text(words)
    assert answer.locator("a").count() == 0
    assert answer.locator(".sentence").count() == len(sentence_spans(text)) - 1  # the table's rule
    assert_only_text(page)
    assert_legible(page, "markdown")
