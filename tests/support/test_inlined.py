"""Documents in messages, as frameworks and people put them there."""

from functools import cache

import pytest

from groundling import defaults
from groundling.support.inlined import find_documents
from groundling.support.instructions import instructs_by
from groundling.support.models.embedding import SentenceEncoder

pytestmark = pytest.mark.model

A = "The deposit is 90 euros, and is returned within ten days. You can pay it by card or in cash."
B = "The ferry leaves the old harbour at 06:40. It doesn't run on Sundays or on public holidays."
C = "渡轮每天早上六点四十分从老港口出发。"
RULE = "---------------------"


@cache
def instructs():
    return instructs_by(SentenceEncoder(defaults.ENCODER, "cpu"))


def found(*turns):
    messages = [{"role": role, "content": text} for role, text in turns]
    return [
        messages[n]["content"][start:end] for n, start, end in find_documents(messages, instructs())
    ]


@pytest.mark.parametrize(
    ("role", "text", "documents"),
    [
        (
            "system",
            f"You are an assistant. Use the context. Be concise.\n\n{A}\n\n{B}",
            [f"{A}\n\n{B}"],
        ),
        ("user", f"Use the following context.\nQuestion: When?\nContext: {B}\nAnswer:", [B]),
        (
            "user",
            f"Context information is below.\n{RULE}\n{A}\n{RULE}\nGiven the context information "
            "and not prior knowledge, answer the query.\nQuery: How much?\nAnswer: ",
            [A],
        ),
        (
            "system",
            f'Cite.\n<documents><doc id="1">{A}</doc>\n<doc id="2">{B}</doc></documents>',
            [A, B],
        ),
        ("user", f"Sources:\n[1] {A}\n[2] {B}\n\nWhen does it leave?", [f"[1] {A}", f"[2] {B}"]),
        ("user", f"Summarise this text.\n\n{A} {B}", [f"{A} {B}"]),
        (
            "system",
            f"You are the shop's bot.\n## Knowledge base\n{B}\n## Rules\nNo jokes at all.",
            [B],
        ),
        (
            "user",
            f"Context: {C}\n\n几点？",
            [C],
        ),
    ],
)
def test_documents_are_found(role, text, documents):
    assert found((role, text)) == documents


@pytest.mark.parametrize(
    "text",
    [
        "You are a helpful assistant.",
        "You are Ava, a friendly tutor. Your goal is to help students learn. Keep answers short, "
        "and use Markdown. If you don't know the answer, say so. Never make up sources.",
        "Answer from the documents:\n\nToday's date is 3 May 2026. The user is in Oslo, Norway.",
        "Rules:\n1. Always be polite.\n2. Do not discuss politics.\n3. Responses should be under "
        "100 words.\n4. When asked for code, give Python.",
    ],
)
def test_instructions_are_no_documents(text):
    assert found(("system", text), ("user", "Who wrote Emma?")) == []


def test_a_users_own_story_or_code_is_none():
    story = "My dog has been ill for three days. I took him to the vet. We got some pills. " * 4
    code = "```\n" + "total = total + price * count\n" * 12 + "```"
    assert found(("user", f"{story}What should I do?")) == found(("user", f"{code}\nWhy?")) == []


def test_a_follow_up_keeps_the_last_documents():
    turns = [
        ("user", f"Context: {A}\nHow much?"),
        ("assistant", B),
        ("user", f"Context: {B}\nWhen?"),
    ]
    assert found(*turns, ("assistant", "At 06:40."), ("user", "And on Sundays?")) == [B]
