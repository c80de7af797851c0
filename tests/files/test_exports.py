"""Other tools' exports, and the files in `cases/`, each of which was once misread."""

import json
import shutil
from pathlib import Path

import pytest
from gateways import sharing
from helpers import read_rows, write_rows
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.documents import Document
from langchain_core.load import dumpd
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage

from groundling import InputError, lab
from groundling.files.cases import COLUMNS, describe_fields, read_case
from groundling.files.records import read_records, records_of

CASES = Path(__file__).parent / "cases"
WHO, ELIOT = "Who wrote Middlemarch?", "George Eliot wrote it."
FOUNDER, MOE = "Who founded Halden Marine?", "Halden Marine was founded by Ingrid Moe."
BOTH = ["Halden Marine is based in Bergen", MOE[:-1]]
USER, REPLY = {"role": "user", "content": WHO}, {"role": "assistant", "content": ELIOT}
CHAT = {"object": "chat.completion", "model": "m", "choices": [{"message": REPLY}]}
RESPONSE = {
    "object": "response",
    "text": {"format": {"type": "text"}},
    "output": [
        {"type": "reasoning", "summary": []},
        {"type": "message", **REPLY, "content": [{"type": "output_text", "text": ELIOT}]},
    ],
}


def read(path):
    """Each row's question, answer and documents."""
    cases = [read_case(record) for record in read_records(path, COLUMNS)]
    return [(c.conversation().question, c.text, c.conversation().documents) for c in cases]


def parts(role, text):
    return [{"role": role, "parts": [{"type": "text", "content": text}]}]


def otlp(**spans):
    def attributes(given):
        return [{"key": k, "value": {"stringValue": json.dumps(v)}} for k, v in given.items()]

    listed = [{"traceId": "t", "spanId": k, "attributes": attributes(v)} for k, v in spans.items()]
    return {"resourceSpans": [{"scopeSpans": [{"spans": listed}]}]}


SPAN = {
    "gen_ai.input.messages": parts("user", WHO),
    "gen_ai.output.messages": parts("assistant", ELIOT),
    "gen_ai.system_instructions": [{"type": "text", "content": "Be brief."}],
}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("deepeval.csv", [(FOUNDER, MOE, [MOE])]),
        ("deepeval-joined.csv", [(FOUNDER, MOE, BOTH)]),
        ("list-without-commas.csv", [(FOUNDER, MOE, BOTH)]),
        ("context-in-messages.jsonl", [("And who founded it?", MOE, [MOE])]),
        ("langfuse.csv", [(WHO, ELIOT, [])] * 2),
        ("python-messages.csv", [(WHO, ELIOT, [])] * 2),
        ("langsmith.jsonl", [(WHO, ELIOT, [])]),
        ("sharegpt.json", [(WHO, ELIOT, [])]),
        ("request-and-response.jsonl", [(WHO, ELIOT, [])]),
        ("cp1251.csv", [("Кто автор?", "Лев Толстой.", [])]),
    ],
)
def test_a_case_gives_its_prompt_answer_and_documents(name, expected, cli, probe_alone):
    assert read(CASES / name) == expected
    done = cli("check", CASES / name, *probe_alone, "--json")
    assert done.status == 0 and [row["text"] for row in done.rows] == [e[1] for e in expected]


@pytest.mark.parametrize(
    ("name", "extra"),
    [
        ("wrapped-header.csv", {"Reviewer\nnotes": "ok"}),
        ("dupes.csv", {"note": "first", "note (2)": "second"}),
    ],
)
def test_every_other_column_passes_through(name, extra, cli, on_tiny):
    (row,) = cli("check", CASES / name, *on_tiny, "--json").rows
    assert (row["text"], row["extra"]) == ("Me.", extra)


@pytest.mark.parametrize(
    ("name", "message"),
    [("open-quote.tsv", "Line 2: A quote opens"), ("only-thinking.jsonl", "all thinking")],
)
def test_a_case_that_cannot_be_scored_says_why(name, message, cli, on_tiny):
    done = cli("check", CASES / name, *on_tiny, "--json")
    assert done.status == 2 and message in done.err and "risk" not in done.rows[0]


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize("change", ["answer=reply", "context=docs"])
def test_another_column_never_gets_the_first_runs_scores(change, released, cli, on_tiny, tmp_path):
    command = "check", CASES / "two-answers.csv", *on_tiny, "--out", tmp_path / "a.jsonl"
    assert cli(*command).status == 0
    before, manifest = read_rows(tmp_path / "a.jsonl"), tmp_path / "a.jsonl.run/manifest.json"
    stored = json.loads(manifest.read_text())
    if released:
        stored["version"] = 1
        for unrecorded in "columns", "encoding", "requests", "heads":
            del stored["settings"][unrecorded]
    manifest.write_text(json.dumps(stored))
    done = cli(*command, "--column", change)
    assert done.status == 2 and "other settings (columns)" in done.err
    assert cli(*command).status == 0 and read_rows(tmp_path / "a.jsonl") == before


def test_check_opens_by_saying_which_field_it_took(cli, probe_alone):
    first = cli("check", CASES / "deepeval.csv", *probe_alone).err.splitlines()[0]
    fields = "prompt from `input`, answer from `actual_output`, context from `retrieval_context`"
    assert first == f"Reading rows: {fields}."
    told = cli("check", CASES / "langfuse.csv", *probe_alone).err
    assert "Line 3: Reading rows: prompt from `input.question`" in told
    assert "no context" in told


@pytest.mark.parametrize(
    "row",
    [
        {"request": {"model": "m", "messages": [USER]}, "response": CHAT},
        {"request": json.dumps({"input": WHO, "instructions": "Hi."}), "response": RESPONSE},
        {"prompt": WHO, "response": {"choices": [{"text": ELIOT, "finish_reason": "stop"}]}},
        {"data": [{"prompt": WHO, "answer": ELIOT}], "meta": {"page": 1}},
        {"data": [{"traceId": "t", "input": WHO, "output": ELIOT}]},
        {"id": "a", "input": {"args": [WHO], "kwargs": {}}, "output": ELIOT},
        {"id": "a", "input": {"messages": [USER], "tools": []}, "output": REPLY},
        {"inputs": {"messages": [USER]}, "outputs": CHAT, "run_type": "llm"},
        {"inputs": {"messages": [["user", WHO]]}, "outputs": {"messages": [USER, REPLY]}},
        {
            "inputs": {"messages": [[dumpd(SystemMessage("Hi.")), dumpd(HumanMessage(WHO))]]},
            "outputs": {"generations": [[{"text": "", "message": dumpd(AIMessage(ELIOT))}]]},
        },
        {"user_input": [{"type": "human", "content": WHO}, {"type": "ai", "content": ELIOT}]},
        {"scenario": "A quiz.", "turns": json.dumps([USER, REPLY, USER])},
        {"context": {"span_id": "0x1"}, "attributes": {k: json.dumps(v) for k, v in SPAN.items()}},
        {
            "spanId": "s",
            "attributes": {"gen_ai.prompt.0.content": WHO, "gen_ai.completion.0.content": ELIOT},
        },
        otlp(http={"http.method": "GET"}, chat=SPAN),
    ],
)
def test_an_export_needs_no_flag(row, tmp_path):
    assert read(write_rows(tmp_path / "a.jsonl", [row])) == [(WHO, ELIOT, [])]


TABLE = "| a | b |\n|---|---|\n|1|2|"
DEEPEVAL = {"input": WHO, "actual_output": ELIOT, "context": "Ideal."}


@pytest.mark.parametrize(
    ("row", "documents"),
    [
        (DEEPEVAL | {"retrieval_context": "A.|B | C"}, ["A.", "B | C"]),
        (DEEPEVAL | {"retrieval_context": TABLE}, [TABLE]),
        (DEEPEVAL | {"retrieval_context": ["deepeval_source=a,deepeval_context=A."]}, ["A."]),
        (DEEPEVAL | {"retrieval_context": None}, ["Ideal."]),
        ({"turns": [USER, REPLY | {"retrieval_context": ["A."]}], "context": ["Ideal."]}, ["A."]),
        ({"prompt": WHO, "answer": ELIOT, "context": "A|B", "retrieval_context": "C"}, ["A|B"]),
        ({"prompt": WHO, "answer": ELIOT, "context": "", "contexts": ["C"]}, ["C"]),
        ({"messages": [USER | {"context": "A."}], "answer": ELIOT, "context": "B."}, ["B.", "A."]),
        ({"messages": [USER, REPLY | {"context": {"citations": [{"content": "A."}]}}]}, ["A."]),
        (
            {
                "inputs": {"input": WHO},
                "outputs": {"answer": ELIOT, "context": [dumpd(Document("A.", metadata={"p": 1}))]},
            },
            ["A."],
        ),
        (
            {
                "user_input": [
                    {"type": "human", "content": WHO},
                    {"type": "ai", "content": "", "tool_calls": [{"name": "find", "args": {}}]},
                    {"type": "tool", "content": "A."},
                    {"type": "ai", "content": ELIOT},
                ]
            },
            ["A."],
        ),
        (
            otlp(find={"gen_ai.retrieval.documents": [{"id": 1, "content": "A."}]}, chat=SPAN),
            ["A."],
        ),
    ],
)
def test_the_documents_of_an_export(row, documents, tmp_path):
    assert read(write_rows(tmp_path / "a.jsonl", [row])) == [(WHO, ELIOT, documents)]


@pytest.mark.parametrize(
    "row",
    [
        {"id": 1, "input": WHO, "output": '{"answer": "Eliot"}'},
        {"id": 1, "input": json.dumps([USER]), "answer": '{"answer": "Eliot"}'},
        {"traceId": "t", "input": WHO, "output": '{"author": "Eliot"}'},
    ],
)
def test_an_answer_in_json_stays_as_it_is(row, tmp_path):
    assert read(write_rows(tmp_path / "a.jsonl", [row]))[0][1] == [*row.values()][-1]


def test_a_column_may_be_a_path(tmp_path):
    row = {"Log": json.dumps({"Asked": WHO}), "got": [CHAT], "hits": [{"a.b": "A."}, {"a.b": "B."}]}
    paths = "prompt=Log.Asked", "answer=got[0].choices[0].message.content", 'context=hits[*]."a.b"'
    with lab.columns(paths):
        assert read(write_rows(tmp_path / "a.jsonl", [row])) == [(WHO, ELIOT, ["A.", "B."])]
    with lab.columns(["answer=outputs.draft"]):
        row = {"inputs": {"question": WHO}, "outputs": {"answer": "No.", "draft": ELIOT}}
        assert read(write_rows(tmp_path / "a.jsonl", [row])) == [(WHO, ELIOT, [])]


def test_a_batchs_output_is_joined_to_its_input(cli, on_tiny, tmp_path):
    asked = [{"custom_id": n, "method": "POST", "body": {"messages": [USER]}} for n in "ab"]
    results = [
        {"id": "r1", "custom_id": "b", "response": {"status_code": 200, "body": CHAT}},
        {"id": "r2", "custom_id": "a", "response": None, "error": {"message": "Expired."}},
    ]
    command = "check", write_rows(tmp_path / "output.jsonl", results), *on_tiny, "--json"
    assert "input file too" in cli(*command).err
    requests = write_rows(tmp_path / "input.jsonl", asked)
    beside = cli(*command)
    assert f"taken from {requests}" in beside.err and "failed: Expired." in beside.err
    assert (beside.rows[0]["id"], beside.rows[0]["text"]) == ("b", ELIOT)
    shutil.copy(requests, tmp_path / "another.jsonl")
    assert "input file too" in cli(*command).err
    assert cli(*command, requests).rows == beside.rows
    assert "overwrite" in cli(*command, requests, "--out", requests).err


_KEYS = """input output inputs outputs id traceId messages role content type kwargs args data turns
conversations from value response request choices message custom_id body error attributes spanId
gen_ai.output.messages gen_ai.input.messages resourceSpans actual_output retrieval_context context
user_input tool_calls function parts generations text citations
object output run_type llm.input_messages stop_reason system input.value 0 a.0"""
_VALUES = st.recursive(
    st.sampled_from(
        [
            None,
            1,
            "",
            "user",
            "ai",
            "text",
            "tool",
            "llm",
            "tool_use",
            "response",
            "[",
            "['a' 'b']",
            USER,
            REPLY,
            CHAT,
        ]
    ),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(_KEYS.split()), inner, max_size=4)
    ),
    max_leaves=8,
)
_SHAPES = (
    "inputs outputs, id input output, input actual_output retrieval_context, turns, conversations, "
    "user_input, request response, custom_id body response, spanId attributes, messages context, "
    "traceId type input output, run_type inputs outputs, conversation, a b"
)


@given(st.sampled_from(_SHAPES.split(", ")), st.lists(_VALUES, min_size=4, max_size=4))
def test_any_row_of_an_exports_shape_gives_a_case_or_a_clear_error(names, values):
    (record,) = records_of([dict(zip(names.split(), values, strict=False))], COLUMNS)
    try:
        assert describe_fields(record) and read_case(record).conversation().messages
    except InputError as error:
        assert str(error)


def test_an_exports_header_may_be_in_any_case(tmp_path):
    row = {"ID": 1, "Input": json.dumps([USER]), "OUTPUT": json.dumps(REPLY)}
    assert read(path := write_rows(tmp_path / "a.jsonl", [row])) == [(WHO, ELIOT, [])]
    assert next(read_records(path, COLUMNS)).extra == {}


@pytest.mark.parametrize(
    "outputs", [None, {"answer": ""}, {"output": None}, {"choices": []}, {"role": "assistant"}]
)
def test_an_empty_wrapper_is_no_answer(outputs, tmp_path):
    with pytest.raises(InputError, match="no `answer`"):
        read(write_rows(tmp_path / "a.jsonl", [{"inputs": {"query": WHO}, "outputs": outputs}]))


@pytest.mark.parametrize(
    "name",
    [
        "anthropic-messages.jsonl",
        "deepeval-test-run.json",
        "langfuse-langchain-observations.json",
        "litellm-spend-messages.json",
        "litellm-spend-proxy-request.json",
        "phoenix-reference.csv",
        "phoenix-spans-openinference.jsonl",
        "promptfoo-output.json",
        "responses-file-search.jsonl",
        # The tools wrote these themselves, around a mock of the model.
        *(f"written/{path.name}" for path in sorted((CASES / "written").iterdir())),
    ],
)
def test_an_exports_two_answers_are_judged_against_their_documents(name, small):
    rows = []
    lab.check(CASES / name, model=sharing(small), on_row=rows.append)
    verdicts = [sentence.support.verdict for row in rows for sentence in row.result.sentences]
    is_newest_first = name.startswith("written/phoenix")
    assert verdicts[:: -1 if is_newest_first else 1] == ["supported", "contradicted"]


@pytest.mark.parametrize(
    "row",
    [
        {"input": [USER], "output": REPLY},
        {"conversation": {"messages": [USER, REPLY]}},
        {"sent": {"messages": [USER]}, "got": CHAT},
        {"run": {"items": [{"actualOutput": ELIOT, "input": WHO}]}},
        {
            "request": {"messages": [USER]},
            "response": {**REPLY, "type": "message", "stop_reason": None}
            | {
                "content": [
                    {"type": "thinking", "thinking": "Hm."},
                    {"type": "text", "text": ELIOT},
                ]
            },
        },
    ],
)
def test_a_conversation_is_found_by_its_structure(row, tmp_path):
    assert read(write_rows(tmp_path / "a.jsonl", [row])) == [(WHO, ELIOT, [])]


def step(kind, second, given, returned, trace="t"):
    times = {
        "startTime": f"2027-01-01T00:00:0{second}",
        "endTime": f"2027-01-01T00:00:0{second + 1}",
    }
    return {
        "traceId": trace,
        "type": kind,
        "name": "find",
        "input": given,
        "output": returned,
    } | times


def test_a_traces_tools_and_retrievers_are_its_earlier_evidence(tmp_path):
    steps = [
        step("GENERATION", 4, [USER], REPLY),
        step("SPAN", 0, WHO, ELIOT),
        step("RETRIEVER", 1, WHO, [{"page_content": "A."}]),
        step("RETRIEVER", 1, WHO, ["Of another trace."], "u"),
        step("TOOL", 2, {"book": "Middlemarch"}, {"author": "Eliot"}),
        step("TOOL", 6, {}, "Too late."),
    ]
    found = read(write_rows(tmp_path / "a.jsonl", steps))
    assert found == [(WHO, ELIOT, ["A.", '{"author": "Eliot"}'])]


def test_a_response_whose_evidence_is_not_in_the_file_is_refused(tmp_path):
    row = {"request": {"input": WHO, "previous_response_id": "resp_0"}, "response": RESPONSE}
    with pytest.raises(InputError, match="previous_response_id"):
        read(write_rows(tmp_path / "a.jsonl", [row]))
