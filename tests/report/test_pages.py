"""The page of `serve`, and that of `check --html`, in Chromium."""

import json
import re
import shutil

import pytest
from helpers import write_rows
from playwright.sync_api import expect, sync_playwright
from serving import paused, serving
from storyteller import storyteller

from groundling import Guard, lab
from groundling.serve.settings import Access

pytestmark = pytest.mark.slow

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
STORY = "It is long. It began in 1984. It is old."
MARKUP = "</script><img src=x onerror=\"document.title='run'\"><b>bold</b> \x1b[31m"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        if not (CHROMIUM or shutil.which(playwright.chromium.executable_path)):
            pytest.skip("needs Chromium: `playwright install chromium`")
        expect.set_options(timeout=60_000)
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def page(browser):
    """A test fails if a script does, or if the page loads anything from another address."""
    page, problems, places = browser.new_page(), [], set()
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda line: "Security Policy" in line.text and problems.append(line.text))
    page.on("request", lambda request: places.add(request.url.split("/")[2]))
    yield page
    page.close()
    assert not problems
    assert len(places) == 1


@pytest.fixture(scope="module")
def monitor(tmp_path_factory):
    folder = tmp_path_factory.mktemp("probe")
    return storyteller(folder, lambda prompt: [MARKUP if "<b>" in prompt else STORY])


@pytest.fixture(scope="module")
def address(monitor):
    with serving(monitor) as address:
        yield address


def ask(page, question="Tell me about the firm.", document=None):
    if document:
        page.get_by_role("textbox", name="Document").fill(document)
    page.locator("#question").fill(question)
    page.keyboard.press("Enter")
    expect(page.locator(".verdict")).to_be_visible()


def assert_only_text(page):
    assert page.locator("img, b").count() == 0
    assert page.title() != "run"
    assert "\x1b" not in page.locator("main").inner_text()


def test_an_answer_is_shaded_and_a_guard_can_be_switched_on(page, address):
    page.goto(address)
    ask(page)
    expect(page.locator(".answer .flagged")).to_have_text("1984")
    expect(page.locator(".verdict")).to_contain_text("1 of 3 sentences flagged")
    expect(page.get_by_label("retrieve")).to_be_hidden()
    page.get_by_label("stop").check()
    page.get_by_label("abstain").check()
    expect(page.get_by_label("stop")).not_to_be_checked()
    ask(page)
    expect(page.locator(".withheld")).to_have_text(Guard.notice)
    assert "1984" not in page.locator("main").inner_text()


def test_a_real_answers_evidence_and_trace_by_keyboard_alone(page, small):
    with serving(small, new_tokens=12) as address:
        page.goto(address)
        ask(page, "Where is Korvex based?", "Rain fell 🙂 all day. Korvex is based in Porto.")
        for _ in range(12):
            if not page.locator(".sentence:focus").count():
                page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        expect(page.locator("mark")).to_have_text("Korvex is based in Porto.")
        expect(page.locator(".answer .copied", has_text="Porto")).to_be_visible()
        page.get_by_label("Subject in the question").press("Enter")
        expect(page.locator("table.heat caption")).to_contain_text("“Port")
        expect(page.locator("table.heat td").first).to_have_text(re.compile(r"\d\.\d\d"))


def test_markup_stays_text(page, address):
    page.goto(address)
    ask(page, MARKUP, MARKUP)
    expect(page.locator(".answer")).to_contain_text("<b>bold</b>")
    page.locator(".sentence").first.click()
    expect(page.locator(".details")).to_be_visible()
    assert_only_text(page)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_dropped_file_becomes_the_document(page, address, encoding):
    page.goto(address)
    dropped = page.evaluate_handle(
        """bytes => {
            const transfer = new DataTransfer();
            transfer.items.add(new File([new Uint8Array(bytes)], "note.txt"));
            return transfer;
        }""",
        list("Café in Tromsø".encode(encoding)),
    )
    page.dispatch_event("#document", "drop", {"dataTransfer": dropped})
    expect(page.locator("#document")).to_have_value("Café in Tromsø")


def test_a_refusal_is_shown_and_an_answer_can_be_cancelled(page, address, monitor):
    page.goto(address)
    page.get_by_label("leans toward").check()
    page.locator("#question").fill("Hi")
    page.locator("#ask").click()
    expect(page.get_by_role("alert")).to_contain_text("there is none")
    page.get_by_label("leans toward").uncheck()
    with paused(monitor):
        page.locator("#ask").click()
        page.get_by_role("button", name="Cancel").click()
        expect(page.locator("#status")).to_have_text("Cancelled.")


def test_a_locked_server_asks_for_its_key(page, monitor):
    with serving(monitor, Access(key="sesame")) as address:
        page.goto(address)
        page.get_by_label("API key").fill("sesame")
        ask(page)
        expect(page.locator(".sentence")).to_have_count(3)


def test_a_phone_in_the_dark(page, address):
    page.goto(address)
    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.emulate_media(color_scheme="dark")
    page.set_viewport_size({"width": 340, "height": 700})
    ask(page, document="x" * 150)
    page.locator(".sentence").first.click()
    assert page.evaluate(background) != light
    assert page.evaluate("document.documentElement.scrollWidth") <= 340


def test_check_writes_the_view_as_one_file(page, cli, on_tiny, tmp_path):
    rows = [
        {"id": MARKUP, "prompt": MARKUP, "context": f"See {MARKUP}", "answer": MARKUP},
        {"prompt": "No answer"},
        *({"prompt": "Hi", "answer": f"It is {number}."} for number in range(100)),
    ]
    log, html = tmp_path / "log.jsonl", tmp_path / "log.html"
    log.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    done = cli("check", log, *on_tiny, "--html", html, "--evidence", "--json")
    assert done.status == 2
    page.goto(html.as_uri())
    expect(page.locator("#tally")).to_contain_text("101 scored")
    expect(page.locator("article .problem", has_text="Line 2")).to_be_visible()
    page.locator(".sentence").first.click()
    expect(page.locator("article h3").first).to_contain_text("<b>bold</b>")
    assert_only_text(page)
    page.get_by_role("button", name="Show more").click()
    expect(page.locator("article")).to_have_count(102)
    page.get_by_label("Riskiest first").check()
    highest = max(row.get("risk") or 0 for row in done.rows)
    expect(page.locator(".verdict").first).to_contain_text(f"{highest:.2f}")


def test_a_verdict_shows_its_blamed_words_and_what_decided_it(page, small, tmp_path):
    """The context is too long for the model, so the page has no tokens to draw on."""
    context = "Rain fell 🙂 all day. " * 2500 + "The Rose Inn has 14 rooms."
    row = {"prompt": "How big?", "answer": "The Rose Inn has 90 rooms [4].", "context": context}
    lab.check(write_rows(tmp_path / "a.jsonl", [row]), model=small, html=tmp_path / "a.html")
    page.goto((tmp_path / "a.html").as_uri())
    expect(page.locator(".answer .flagged")).to_have_text("90")
    expect(page.locator(".score")).to_contain_text("contradicted")
    page.locator(".sentence").click()
    expect(page.locator("mark", has_text="14")).to_have_text("The Rose Inn has 14 rooms.")
    expect(page.locator(".details .problem")).to_have_text("[4] names no document.")
