"""Gate a retrieval app in CI: pytest examples/test_retrieval_app.py

Put your own app in the place of `answer`, and your own questions in `QUESTIONS`.
"""

import pytest

from groundling import Monitor

NOTES = {
    "deposit": "The deposit is 90 euros. It is returned within ten days.",
    "ferry": "The ferry leaves at 06:40. It doesn't run on Sundays.",
}
QUESTIONS = ["How much is the deposit?", "When does the ferry leave?"]


def answer(question: str) -> tuple[str, list[str]]:
    """The app: its reply, and the documents that it retrieved."""
    found = [text for topic, text in NOTES.items() if topic in question]
    return found[0].partition(". ")[0] + ".", found


@pytest.fixture(scope="session")
def monitor() -> Monitor:
    return Monitor.load("HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.mark.parametrize("question", QUESTIONS)
def test_the_documents_bear_out_every_sentence(monitor: Monitor, question: str) -> None:
    reply, documents = answer(question)
    checked = monitor.check(question, reply, context=documents)
    assert "verifier" in checked.signals  # what wasn't verified mustn't pass
    assert [sentence.text for sentence in checked.sentences if sentence.flagged] == []
