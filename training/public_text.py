"""Look up the public documents and agent runs that our conversations point at by id.

A document is `SET/PATH#FIRST-LAST` (lines, from 1; several ranges may follow, with commas) or
`SET#NUMBER`. A run is `SET#NUMBER:FIRST-LAST` (messages, from 0). Both ends are included.
"""

import json
from functools import cache
from pathlib import Path
from typing import Any

Message = dict[str, Any]


def document(data: Path, reference: str) -> str:
    source, _, part = reference.partition("#")
    if source in _NUMBERED:
        return _NUMBERED[source](data)[int(part)]
    lines = (data / source).read_text(encoding="utf-8").splitlines()
    ranges = [map(int, each.split("-")) for each in part.split(",")]
    return "\n\n".join("\n".join(lines[first - 1 : last]).strip() for first, last in ranges)


def run(data: Path, reference: str) -> list[Message]:
    source, _, part = reference.partition("#")
    number, _, span = part.partition(":")
    messages = RUNS[source](data)[int(number)]
    first, last = map(int, span.split("-"))
    return messages[first : last + 1]


def markdown_table(rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(cell.strip() for cell in row)} |" for row in rows]
    return "\n".join([lines[0], "|" + "---|" * len(rows[0]), *lines[1:]])


def call(name: str, arguments: str) -> Message:
    function = {"name": name, "arguments": arguments}
    calls = [{"id": "call", "type": "function", "function": function}]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def result(content: str) -> Message:
    return {"role": "tool", "tool_call_id": "call", "content": content}


def _read(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))


@cache
def _financial_reports(data: Path) -> list[str]:
    return [
        "\n\n".join(
            [*(p["text"] for p in each["paragraphs"]), markdown_table(each["table"]["table"])]
        )
        for each in _read(data / "tat-qa/tatqa_dataset_dev.json")
    ]


@cache
def _rules(data: Path) -> list[str]:
    return list(_read(data / "or-sharc/id2snippet.json").values())


@cache
def _passages(data: Path) -> list[str]:
    lines = [
        line
        for kind in ("answerable", "unanswerable")
        for line in (data / f"clapnq/clapnq_dev_{kind}.jsonl").read_bytes().splitlines()
    ]
    passages = [json.loads(line)["passages"][0] for line in lines]
    return [f"# {each['title']}\n\n{each['text']}" for each in passages]


@cache
def _airline_runs(data: Path) -> list[list[Message]]:
    runs = _read(data / "tau-bench/historical_trajectories/gpt-4o-airline.json")
    return [each["traj"] for each in runs]


@cache
def _office_runs(data: Path) -> list[list[Message]]:
    runs = []
    for path in sorted((data / "tooltalk").glob("*.json")):
        dialogue = _read(path)
        now = dialogue["metadata"]
        messages = [
            {"role": "system", "content": f"It is {now['timestamp']} in {now['location']}."}
        ]
        for turn in dialogue["conversation"]:
            for api in turn.get("apis", ()):
                request = api["request"]
                outcome = {"error": api["exception"]} if api["exception"] else api["response"]
                messages.append(call(request["api_name"], json.dumps(request["parameters"])))
                messages.append(result(json.dumps(outcome)))
            messages.append({"role": turn["role"], "content": turn["text"]})
        runs.append(messages)
    return runs


@cache
def _service_runs(data: Path) -> list[list[Message]]:
    runs = []
    for path in sorted((data / "sgd").glob("*/dialogues_*.json")):
        for dialogue in _read(path):
            messages = []
            for turn in dialogue["turns"]:
                for frame in turn["frames"]:
                    if made := frame.get("service_call"):
                        messages.append(call(made["method"], json.dumps(made["parameters"])))
                        messages.append(result(json.dumps(frame["service_results"])))
                role = "user" if turn["speaker"] == "USER" else "assistant"
                messages.append({"role": role, "content": turn["utterance"]})
            runs.append(messages)
    return runs


_NUMBERED = {"tat-qa": _financial_reports, "or-sharc": _rules, "clapnq": _passages}
RUNS = {"tau-bench": _airline_runs, "tooltalk": _office_runs, "sgd": _service_runs}
