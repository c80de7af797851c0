"""Labelled answers with their evidence, all in one shape, for `support.py`.

A row has `prompt`, `context`, `answer`, `label` (1 if wrong) and `group`. It may have `sentences`,
each a start, an end and a label, and a `kind`.
"""

import csv
import json
import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

from groundling.answer import CONTRADICTED, NOT_STATED
from groundling.files.runs import digest
from groundling.lab.benches.items import ANSWER, SENTENCE, Item
from groundling.lab.benches.sets.bump import bump
from groundling.lab.benches.sets.faithbench import faithbench
from groundling.lab.benches.sets.ragtruth import ragtruth
from groundling.lab.benches.sets.selection import Selection
from groundling.lab.benches.sets.summedits import summedits
from groundling.lab.data.catalogue import fetch, fetch_lines
from groundling.lab.data.ragtruth import SUMMARISE

HERE = Path(__file__).parent
sys.path.append(str(HERE.parent / "training"))

import authoring  # noqa: E402
from public_text import markdown_table  # noqa: E402

Row = dict[str, Any]

_COLUMNS = "PLAYER_NAME TEAM_CITY START_POSITION MIN PTS REB AST STL BLK FGM FGA FG3M FG3A FTM FTA"


def row(prompt: Any, context: Any, answer: str, wrong: bool, group: object, **more: Any) -> Row:
    given = {"prompt": prompt, "context": context, "answer": answer}
    return given | {"label": int(wrong), "group": str(group), **more}


def from_file(path: Path) -> Iterator[Row]:
    for each in map(json.loads, path.read_bytes().splitlines()):
        yield {"group": digest([each["prompt"], each["context"]])} | each


def everyday() -> Iterator[Row]:
    for number, group in enumerate(json.loads((HERE / "support_answers.json").read_bytes())):
        for prompt, answers in group["answers"].items():
            for label, kind, answer in answers:
                yield row(prompt, group["context"], answer, label, number, kind=kind)


def conversations(name: str) -> Iterator[Row]:
    """Our test sets, which name no public text."""
    for scene in authoring.read(HERE / "conversations" / f"{name}.jsonl"):
        for exchange in scene["exchanges"]:
            for answer in exchange["answers"]:
                messages, documents = authoring.shown(HERE, scene, exchange, answer)
                labels = [
                    (each["start"], each["end"], each["verdict"] in (CONTRADICTED, NOT_STATED))
                    for each in answer["sentences"]
                ]
                wrong = any(label for _, _, label in labels)
                yield row(messages, documents, answer["text"], wrong, scene["id"], sentences=labels)


def _of_bench(items: Callable[[Selection], list[Item]], split: str) -> Iterator[Row]:
    for item in items(Selection(split)):
        labels = [piece.wrong for piece in item.pieces if piece.level == ANSWER]
        if labels:
            case, marks = (
                item.case,
                [(*p.span, p.wrong) for p in item.pieces if p.level == SENTENCE],
            )
            yield row(case.prompt, case.context, case.text, labels[0], item.group, sentences=marks)


def _by_sentence(context: str, sentences: list[str], wrong: list[bool], group: object) -> Row:
    starts = accumulate((len(each) + 1 for each in sentences), initial=0)
    marks = [(at, at + len(s), w) for at, s, w in zip(starts, sentences, wrong, strict=False)]
    return row(SUMMARISE, context, " ".join(sentences), any(wrong), group, sentences=marks)


def storysumm() -> Iterator[Row]:
    for each in json.loads(fetch("storysumm", "storysumm.json").read_bytes()).values():
        wrong = [not faithful for faithful in each["errors"]]
        yield _by_sentence(each["story"], each["summary"], wrong, digest([each["story"]]))


def box_scores() -> Iterator[Row]:
    def table(name: str) -> list[Row]:
        with fetch("box-scores", name).open(encoding="utf-8", newline="") as file:
            return list(csv.DictReader(file))

    games = {g["shared_task_text_id"]: g for g in fetch_lines("box-scores", "shared_task.jsonl")}
    errors = {(each["TEXT_ID"], int(each["SENTENCE_ID"])) for each in table("gsml.csv")}
    for report in table("games.csv"):
        game, columns = games[key := report["TEXT_ID"]], _COLUMNS.split()
        teams = [
            [*game["home_line"]],
            *([game[s][k] for k in game["home_line"]] for s in ("home_line", "vis_line")),
        ]
        players = [[game["box_score"][c][n] for c in columns] for n in game["box_score"]["MIN"]]
        first = teams[0].index("TEAM-NAME")
        teams = [[each[first], *each[:first], *each[first + 1 :]] for each in teams]
        context = f"{markdown_table(teams)}\n\n{markdown_table([columns, *players])}"
        sentences = [f"{each} ." for each in report["GENERATED_TEXT"].strip(" .").split(" . ")]
        wrong = [(f"{key}.txt", number) in errors for number in range(1, len(sentences) + 1)]
        yield _by_sentence(context, sentences, wrong, key)


def scitab() -> Iterator[Row]:
    for each in json.loads(fetch("scitab", "sci_tab.json").read_bytes()):
        cells = [each["table_column_names"], *each["table_content_values"]]
        context = f"{each['table_caption']}\n\n{markdown_table(cells)}"
        wrong = each["label"] != "supports"
        yield row("What does the table show?", context, each["claim"], wrong, each["table_id"])


def dialfact() -> Iterator[Row]:
    for each in fetch_lines("dialfact", "testsmall.jsonl"):
        context = [f"# {title}\n\n{text}" for title, _, text, *_ in each["evidence_list"]]
        if context and each["type_label"] == "factual":
            wrong = each["response_label"] != "SUPPORTS"
            said = "".join(each["context"][-1:]).strip() or "Tell me something."
            yield row(said, context, each["response"], wrong, each["context_id"])


def jhars() -> Iterator[Row]:
    """People labelled these Japanese answers by sentence. Nearly all are right."""
    for each in fetch_lines("jhars", "annotated_data_relaxed.jsonl"):
        for written in (value for value in each.values() if isinstance(value, dict)):
            text, marks = written["response"], []
            for said in written["annotations"]["aggregated"]["sentence_annotations"]:
                kind, start = said.get("hallucination_type"), text.find(said["sentence"])
                if kind not in (None, "DISPUTED") and start >= 0:
                    marks.append((start, start + len(said["sentence"]), kind != "No_hallucination"))
            given = each["question"], each["reference_text"], text
            yield row(*given, any(wrong for _, _, wrong in marks), each["id"], sentences=marks)


SETS: dict[str, Callable[[], Iterator[Row]]] = {
    "assistants": partial(conversations, "assistants"),
    "agents": partial(conversations, "agents"),
    **{
        path.stem: partial(conversations, f"languages/{path.stem}")
        for path in (HERE / "conversations" / "languages").glob("*.jsonl")
    },
    "dispatch": partial(conversations, "dispatch"),
    "everyday": everyday,
    "jhars": jhars,
    "faithbench": partial(_of_bench, faithbench, "all"),
    "bump": partial(_of_bench, bump, "test"),
    "storysumm": storysumm,
    "box-scores": box_scores,
    "scitab": scitab,
    "dialfact": dialfact,
    "summedits": partial(_of_bench, summedits, "test"),
    "ragtruth": partial(_of_bench, ragtruth, "test"),
}
