"""One table of conversations gets the same verdicts and guard actions by every way in."""

from typing import NamedTuple

import pytest
import torch
from endpoint import writing
from gateways import CHAT, choices, client_for, result, sharing
from helpers import write_rows
from storyteller import storyteller

from groundling import Answer, Guard, lab
from groundling.conversation import converse

POLICY = (
    "Answer from this policy. Orders ship within two days. Refunds are possible for 14 days. "
    "Gift cards can't be refunded."
)
FIRM = "The firm is based in Porto. It has 140 staff."
CALL = {"id": "c", "type": "function", "function": {"name": "find", "arguments": "{}"}}
NOTICE = Guard.notice


def said(role, content, **more):
    return {"role": role, "content": content, **more}


class Row(NamedTuple):
    messages: list
    context: list
    answer: str
    verdicts: list
    origins: list
    shown: str  # under `abstain`


ABOUT = [said("user", "Tell me about the firm.")]
WRONG = "The firm is based in Porto. It has 900 staff."
HALF = ["supported", "contradicted"], f"The firm is based in Porto. {NOTICE}"
NAMED = ["context", "user"]
TABLE = {
    "a named context": Row(ABOUT, [FIRM], WRONG, HALF[0], NAMED, HALF[1]),
    "a tool's result": Row(
        [*ABOUT, said("assistant", "", tool_calls=[CALL]), said("tool", FIRM, tool_call_id="c")],
        [],
        WRONG,
        HALF[0],
        ["tool", "user", "call"],
        HALF[1],
    ),
    "a document in the question": Row(
        [said("user", f"Context: {FIRM}\n\nQuestion: How big is the firm?")],
        [],
        WRONG,
        HALF[0],
        ["user"] * 3,  # the document, and the words on either side of it
        HALF[1],
    ),
    "a short system message": Row(
        [said("system", POLICY), said("user", "How long do I have for a refund?")],
        [],
        "Refunds are possible for 60 days. Orders ship within two days.",
        ["contradicted", "supported"],
        ["system"],
        f"{NOTICE} Orders ship within two days.",
    ),
    "a context beside a system message": Row(
        [said("system", "Be brief. The firm makes pumps."), *ABOUT],
        [FIRM],
        "The firm makes pumps. The firm has a canteen.",
        ["supported", "not_stated"],
        ["context", "system", "user"],
        f"The firm makes pumps. {NOTICE}",
    ),
    "German": Row(
        [said("user", "Wie viele Mitarbeiter hat die Firma?")],
        ["Die Firma hat ihren Sitz in Porto und beschäftigt dort seit Jahren 140 Mitarbeiter."],
        "Die Firma beschäftigt dort inzwischen 900 Mitarbeiter.",
        ["contradicted"],
        NAMED,
        NOTICE,
    ),
    "Finnish": Row(
        [said("user", "Kuinka monta työntekijää yrityksellä on?")],
        ["Yrityksen kotipaikka on Porto, ja sillä on ollut siellä vuosia 140 työntekijää."],
        "Yrityksellä on siellä nykyään 900 työntekijää.",
        ["language"],
        NAMED,
        NOTICE,
    ),
    "a fenced answer": Row(
        ABOUT, [FIRM], "```\nIt has 900 staff.\n```", ["contradicted"], NAMED, NOTICE
    ),
    "JSON": Row(ABOUT, [FIRM], '{"city": "Porto", "staff": 900}', HALF[0], NAMED, NOTICE),
}
each_row = pytest.mark.parametrize("row", TABLE.values(), ids=TABLE)


@pytest.fixture
def local(row, tmp_path, small):
    monitor = storyteller(tmp_path, row.answer)
    monitor._setup.verification = small._setup.verification
    return monitor


@pytest.fixture
def remote(row, endpoint, small):
    endpoint.respond = writing(row.answer)
    with sharing(small, upstream=endpoint.url, writer="mock") as monitor:
        yield monitor


def written(row, local, remote, guard=None):
    """The answer by each way of writing one, and the servers' reasons for its end."""
    answers, reasons = {}, set()
    for name, monitor in ("local", local), ("upstream", remote):
        answers[name] = monitor.ask(row.messages, context=row.context, guard=guard)
        body = {"messages": row.messages, "groundling": {"context": row.context, "guard": guard}}
        with client_for(monitor) as web:
            for stream in False, True:
                reply = web.post(CHAT, json={**body, "stream": stream})
                answers[f"{name} server, {stream=}"] = Answer.from_dict(result(reply))
                reasons.add(choices(reply)[-1]["finish_reason"])
    return answers, reasons


def watched(row, monitor):
    ids = monitor._model.tokenizer.encode_prompt(converse(row.messages, row.context)).ids
    results = [each["content"] for each in row.messages if each["role"] == "tool"]
    with monitor.watch(context=row.context + results) as watch:
        monitor.model.generate(torch.tensor([ids]), max_new_tokens=200)
    return watch.answers[0]


def verdicts(answer):
    return [each.unchecked or each.support.verdict for each in answer.sentences]


@each_row
def test_the_verdicts_are_the_same(row, local, remote, small, tmp_path):
    answers, _ = written(row, local, remote)
    given = {"prompt": row.messages, "answer": row.answer, "context": row.context}
    for name, monitor in ("a model", local), ("no model", sharing(small)):
        answers[f"check, {name}"] = monitor.check(row.messages, row.answer, context=row.context)
        lab.check(
            write_rows(tmp_path / "log.jsonl", [given]),
            model=monitor,
            on_row=lambda checked, name=name: answers.update({f"a file, {name}": checked.result}),
        )
    for name, monitor in ("local", local), ("upstream", remote):
        with client_for(monitor) as web:
            answers[f"/v1/check, {name}"] = Answer.from_dict(
                web.post("/v1/check", json=given).json()
            )
    assert len(answers) == 12
    for way, answer in answers.items():
        assert (way, verdicts(answer), answer.flagged) == (way, row.verdicts, True)
        assert (way, [each.origin for each in answer.documents]) == (way, row.origins)
    assert verdicts(watched(row, local)) == row.verdicts


@each_row
@pytest.mark.parametrize("guard", ["abstain", "stop"])
def test_the_guards_do_the_same(row, local, remote, guard):
    answers, reasons = written(row, local, remote, guard)
    shown = row.shown if guard == "abstain" else "".join(row.shown.partition(NOTICE)[:2])
    assert {way: each.text for way, each in answers.items()} == dict.fromkeys(answers, shown)
    done = {
        tuple((a.guard, a.outcome, a.sentence, a.text, a.unchecked) for a in each.actions)
        for each in answers.values()
    }
    assert [[action[:2] for action in actions] for actions in done] == [[(guard, "withheld")]]
    assert reasons == {"content_filter" if row.answer.startswith("{") else "stop"}
