"""The page of `serve`, in Chromium."""

import json
import re
import threading
from itertools import chain, islice

import pytest
from documents import as_pdf, as_word
from endpoint import writing
from gateways import sharing
from pages import MARKUP, assert_legible, assert_only_text
from playwright.sync_api import expect
from serving import paused, serving
from storyteller import storyteller

from groundling import Guard, Monitor
from groundling.serve.settings import Access
from groundling.tracing.result import Trace, TracedToken

pytestmark = pytest.mark.slow

STORY = "It is long. It began in 1984. It is old."
STORIES = {"<b>": MARKUP, "twice": "It began in 1984. It ended in 1990. It is old.", "calm": "So."}


@pytest.fixture(scope="module")
def monitor(tmp_path_factory):
    def answers(prompt):
        return [next((text for cue, text in STORIES.items() if cue in prompt), STORY)]

    return storyteller(tmp_path_factory.mktemp("probe"), answers)


@pytest.fixture(scope="module")
def address(monitor):
    with serving(monitor, body_bytes=200_000) as address:
        yield address


@pytest.fixture
def gateway(endpoint):
    with serving(Monitor.load(upstream=endpoint.url, verifier="none")) as address:
        yield address


def send(page, question="Tell me about the firm.", document=None):
    if document:
        page.get_by_label("Pasted document").fill(document)
    page.locator("#question").fill(question)
    page.keyboard.press("Enter")
    return page.locator(".turn").last


def ask(page, *given, **named):
    expect((turn := send(page, *given, **named)).locator(".verdict")).to_be_visible()
    return turn


def sent(page):
    """The bodies of the page's requests for an answer, from now on."""
    bodies = []
    page.on("request", lambda r: "chat/" in r.url and bodies.append(r.post_data_json))
    return bodies


def drop(page, files):
    transfer = page.evaluate_handle(
        """files => {
            const transfer = new DataTransfer();
            for (const [name, bytes] of files)
                transfer.items.add(new File([new Uint8Array(bytes)], name));
            return transfer;
        }""",
        [[name, list(content)] for name, content in files.items()],
    )
    page.dispatch_event("#document", "drop", {"dataTransfer": transfer})


def test_an_answer_is_shaded_and_every_mark_is_explained(page, address):
    page.goto(address)
    turn = ask(page)
    expect(turn.locator(".answer .flagged")).to_have_text("1984")
    expect(turn.locator(".verdict")).to_contain_text("1 of 3 sentences flagged")
    page.get_by_text("What the marks mean").click()
    expect(page.locator(".legend")).to_contain_text("0.60 without documents, and 0.55 with")
    for mark in "score", "alarm", "flagged", "doubtful", "copied", "withheld":
        expect(page.locator(f".legend .{mark}").first).to_be_visible()
    assert "context" not in page.locator("main").inner_text()  # the form says documents


def test_the_guards_account_is_true(page, address):
    page.goto(address)
    page.get_by_label("ends the answer").check()
    page.get_by_label("abstain").check()
    expect(page.get_by_label("ends the answer")).not_to_be_checked()
    page.get_by_label("best-of").check()
    turn = ask(page, "Tell it twice.")
    expect(turn.locator(".withheld")).to_have_text(Guard.notice)
    tried, withheld = "Sentence 1, best-of: found nothing good enough.", "Sentence 1, abstain:"
    account = [tried, f"{withheld} withheld", tried, f"{withheld} the next one withheld"]
    expect(turn.locator(".actions li")).to_contain_text(account)
    assert not re.search("1984|1990|kept", turn.inner_text())
    assert_legible(page, "guards")
    page.get_by_role("button", name="New conversation").click()
    expect(ask(page, "Be calm.").locator(".status")).to_have_text("No guard acted.")


def test_a_hidden_guard_is_never_sent(page, address):
    page.goto(address)
    expect(page.get_by_label("abstain")).to_be_visible()
    page.evaluate("document.querySelector('[value=retrieve]').checked = true")  # as a reload may
    bodies = sent(page)
    expect(ask(page).locator(".status")).to_be_hidden()
    assert bodies[0]["groundling"]["guard"] is None


def test_files_are_listed_and_removable_and_typed_text_stays(page, address):
    page.goto(address)
    page.get_by_label("Pasted document").fill("Typed.")
    drop(page, {"a.pdf": as_pdf("The mill."), "b.docx": as_word("Inn"), "c.png": b"\x89PNG\0\0\1"})
    drop(page, {"d.txt": "Лев Толстой.".encode("cp1251"), "e.txt": b"x" * 160_000, "f.md": b""})
    page.locator("#file").set_input_files(
        {"name": "g.html", "mimeType": "text/html", "buffer": b"<p>A <b>page</b>."}
    )
    listed = ["9 characters", "5 characters", "binary data", "12 characters", "up to 148 kilobytes"]
    expect(page.locator("#files li")).to_contain_text([*listed, "no text", "7 characters"])
    assert_legible(page, "files")
    page.get_by_role("button", name="Remove b.docx").click()
    bodies = sent(page)
    ask(page)
    texts = [each["text"] for each in bodies[0]["groundling"]["context"]]
    assert texts == ["The mill.", "Лев Толстой.", "A page.", "Typed."]


def test_a_follow_up_carries_the_earlier_turns_and_each_answer_keeps_its_question(page, address):
    page.goto(address)
    bodies = sent(page)
    ask(page, "First?")
    page.get_by_label("leans toward").check()
    refused = send(page, "Second?")
    expect(refused.get_by_role("alert")).to_contain_text("there is none")
    expect(refused.locator(".answer")).to_be_empty()
    expect(page.locator("#question")).to_have_value("Second?")
    page.get_by_label("leans toward").uncheck()
    ask(page, "Third?")
    assert [each["content"] for each in bodies[-1]["messages"]] == ["First?", STORY, "Third?"]
    expect(page.locator(".question")).to_have_text(["First?", "Second?", "Third?"])


def test_a_pasted_answer_gets_verdicts_and_a_real_one_a_trace_by_keyboard(page, small):
    with serving(small, new_tokens=12) as address:
        page.goto(address)
        drop(page, {"weather.txt": "Rain fell 🙂 all day.".encode()})
        drop(page, {"firm.txt": b"Korvex is based in Porto. It has 825 staff."})
        turn = ask(page, "Where is Korvex based?")
        for _ in range(12):
            if not page.locator(".sentence:focus").count():
                page.keyboard.press("Shift+Tab")
        page.keyboard.press("Enter")
        expect(turn.locator("mark").first).to_have_text("Korvex is based in Porto.")
        expect(turn.locator(".answer .copied", has_text="Porto")).to_be_visible()
        page.get_by_label("Subject in the question").press("Enter")
        expect(turn.get_by_text("was measured")).to_contain_text("“Port")
        page.get_by_text("Check an answer that you have").click()
        page.get_by_label("Answer to check").fill("Korvex is in Porto. It has 300 staff.")
        expect(page.locator("#ask")).to_have_text("Check")
        turn = ask(page, "How big is it?")
        expect(turn.locator(".score")).to_contain_text(["supported", "contradicted"])
        found = "Sentence 2 is contradicted by firm.txt: It has 825 staff."
        expect(turn.locator(".findings")).to_have_text(found)
        turn.locator(".sentence").last.click()
        expect(turn.locator("h3").first).to_have_text("What it was judged by, in firm.txt")
        assert_legible(page, "conversation")


@pytest.mark.parametrize("corrupted", [0.9955, 0.9999, 0.1])
def test_only_a_word_that_depends_on_the_subject_gets_a_map(page, address, corrupted):
    tokens = [TracedToken("it", True, {"hidden": n / 50, "mlp": 0.9957}) for n in range(30, 42)]
    trace = Trace(" 19", 0.9957, corrupted, tuple(tokens), model="m", answer=" 19", unmeasured="84")
    page.route("**/v1/trace", lambda route: route.fulfill(json=trace.to_dict()))
    page.goto(address)
    ask(page).locator(".sentence").nth(1).click()
    page.get_by_role("button", name="Trace").click()
    expect(
        told := page.get_by_text("The token “19” was measured, and not the rest of “1984”.")
    ).to_be_visible()
    assert ("token doesn't depend on the subject" in told.inner_text()) == (corrupted > 0.9)
    assert page.locator("table.heat td").count() == (0 if corrupted > 0.9 else 24)
    assert_legible(page, f"trace-{corrupted}")


def test_markup_stays_text(page, address):
    page.goto(address)
    drop(page, {"<b>a<img src=x>.txt": MARKUP.encode()})
    turn = ask(page, MARKUP, MARKUP)
    expect(turn.locator(".answer")).to_contain_text("<b>bold</b>")
    turn.locator(".sentence").first.click()
    expect(turn.locator(".details")).to_be_visible()
    assert_only_text(page)


def test_in_front_of_an_upstream_the_documents_go_into_the_prompt(page, endpoint, gateway):
    endpoint.respond = writing("It makes pumps. It was founded by Quennelby.", "Quennelby")
    page.goto(gateway)
    turn = ask(page, "Who founded Korvex?")
    expect(turn.locator(".alarm")).to_have_count(1)
    turn.locator(".sentence").last.click()
    expect(page.get_by_role("button", name="Trace").or_(page.get_by_label("leans"))).to_be_hidden()
    ask(page, "And when?", "Korvex was founded in 1984.")
    last = endpoint.requests[-1]
    assert last["model"] == "mock" and len(last["messages"]) == 3
    assert (
        "[1] Korvex was founded in 1984.\n\nQuestion: And when?" in last["messages"][-1]["content"]
    )


@pytest.mark.parametrize("ending", ["cancelled", "upstream", "server"])
def test_a_broken_answer_says_so_and_its_sentences_stay_selectable(page, endpoint, gateway, ending):
    respond, go = writing(STORY), threading.Event()

    def stall(request):
        return 200, chain(islice(respond(request)[1], 8), iter(lambda: go.wait() and None, None))

    endpoint.respond = stall
    page.add_init_script(  # which lets the test cut the connection under the page
        """const original = fetch;
        fetch = (path, options) => {
            const line = (window.line = new AbortController());
            const signal = AbortSignal.any([line.signal, options.signal ?? line.signal]);
            return original(path, { ...options, signal });
        };"""
    )
    page.goto(gateway)
    try:
        expect((turn := send(page)).locator(".sentence")).to_have_count(1)
        {
            "cancelled": page.get_by_role("button", name="Cancel").click,
            "upstream": go.set,
            "server": lambda: page.evaluate("line.abort()"),
        }[ending]()
        expect(turn).to_contain_text("The answer is incomplete")
    finally:
        go.set()
    expect(turn.locator(".verdict")).to_be_hidden()
    turn.locator(".sentence").click()
    expect(turn.locator(".details")).to_contain_text("Sentence 1 has a risk of")


def test_cancel_works_before_any_reply(page, address, monitor):
    page.goto(address)
    with paused(monitor):
        turn = send(page)
        page.get_by_role("button", name="Cancel").click()
        expect(turn.locator(".status")).to_have_text("Cancelled.")
    page.route("**/v1/models", lambda _: None)  # it never answers
    turn = send(page)
    page.get_by_role("button", name="Cancel").click()
    expect(turn.locator(".status")).to_have_text("Cancelled.")


def test_a_locked_server_asks_for_its_key(page, monitor):
    with serving(monitor, Access(key="sesame")) as address:
        page.goto(address)
        page.get_by_label("API key").fill("sesame")
        expect(ask(page).locator(".sentence")).to_have_count(3)


def test_on_a_phone_answers_and_errors_come_into_view(page, address):
    page.set_viewport_size({"width": 340, "height": 480})
    page.goto(address)
    page.get_by_label("leans toward").check()
    expect(send(page).get_by_role("alert")).to_be_in_viewport(ratio=1)
    turn = ask(page, document="x" * 150)
    expect(turn.locator(".verdict")).to_be_in_viewport(ratio=1)
    turn.locator(".sentence").first.click()
    expect(turn.locator(".details")).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") <= 340
    assert_legible(page, "phone", whole=False)


def test_a_reload_keeps_the_conversation_and_the_documents(page, address):
    page.goto(address)
    drop(page, {"firm.txt": b"It began in 1984."})
    ask(page, "First?", "Typed.")
    page.locator("#question").fill("Half a")
    page.reload()
    expect(page.locator(".turn .verdict")).to_contain_text("of 3 sentences")
    expect(page.locator("#files li")).to_contain_text("firm.txt 17 characters")
    expect(page.locator("#question")).to_have_value("Half a")
    bodies = sent(page)
    ask(page, "Second?")
    assert [each["content"] for each in bodies[0]["messages"]] == ["First?", STORY, "Second?"]
    assert [each["text"] for each in bodies[0]["groundling"]["context"]] == [
        "It began in 1984.",
        "Typed.",
    ]
    page.get_by_role("button", name="New conversation").click()
    page.reload()
    expect(page.locator(".turn")).to_have_count(0)


def test_a_guards_notice_is_never_sent_back(page, address):
    page.goto(address)
    page.get_by_label("abstain").check()
    bodies = sent(page)
    expect(ask(page).locator(".withheld")).to_have_text(Guard.notice)
    ask(page, "Be calm.")
    assert bodies[1]["messages"][1]["content"] == "It is long. It is old."


def test_a_pasted_answer_outlasts_a_cancel(page, address):
    page.goto(address)
    page.route("**/v1/check", lambda _: None)
    page.get_by_text("Check an answer that you have").click()
    page.get_by_label("Answer to check").fill("It is long.")
    turn = send(page)
    page.locator("#question").fill("Another question")
    page.get_by_role("button", name="Cancel").click()
    expect(turn.locator(".status")).to_have_text("Cancelled.")
    expect(page.get_by_label("Answer to check")).to_have_value("It is long.")


def test_a_file_is_read_again_once_the_key_is_given(page, monitor):
    with serving(monitor, Access(key="sesame")) as address:
        page.goto(address)
        drop(page, {"a.txt": b"The mill."})
        expect(page.locator("#files li")).to_contain_text("key is missing")
        page.get_by_label("API key").fill("sesame")
        page.keyboard.press("Tab")
        expect(page.locator("#files li")).to_contain_text("9 characters")


def test_a_trace_says_where_the_subject_was_left_intact(page, address):
    trace = Trace(" 19", 0.99, 0.99, (TracedToken("it", True, {"hidden": 0, "mlp": 0}),))
    page.route("**/v1/trace", lambda route: route.fulfill(json=trace.to_dict()))
    page.goto(address)
    ask(page, "When was it that it began?").locator(".sentence").nth(1).click()
    page.get_by_label("Subject in the question").fill("began")
    page.get_by_role("button", name="Trace").click()
    expect(page.get_by_text("also stands in this sentence")).to_contain_text("doesn't tell whether")


@pytest.mark.parametrize("width", [1280, 375])
def test_an_agents_transcript_and_an_answer_in_markdown(page, small, width):
    call = {"id": "c", "function": {"name": "cancel_order", "arguments": '{"order": "4417"}'}}
    messages = [
        {"role": "user", "content": "Please cancel order **4417**."},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": '{"success": false, "error": "shipped"}'},
    ]
    page.set_viewport_size({"width": width, "height": 800})
    with serving(sharing(small)) as address:
        page.goto(address)
        page.get_by_text("Check an answer that you have").click()
        page.get_by_label("Answer to check").fill("- I've **cancelled** order 4417.\n- Bye!")
        turn = ask(page, json.dumps(messages))
        expect(turn.locator(".call")).to_contain_text(re.compile("cancel_order.*shipped"))
        expect(turn.locator(".answer li strong")).to_have_text("cancelled")
        turn.locator(".sentence").first.click()
        expect(turn.locator(".findings")).to_contain_text("a tool")
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert_legible(page, f"agent-{width}")
