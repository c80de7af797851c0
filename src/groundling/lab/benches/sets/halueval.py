"""HaluEval: ChatGPT's replies, labelled by people, and questions with a made-up wrong answer."""

from collections.abc import Iterator

from groundling.files.cases import Case
from groundling.lab.benches.items import Item, marked, whole
from groundling.lab.benches.sets.selection import Selection
from groundling.lab.data.catalogue import fetch_lines


def halueval(selection: Selection) -> list[Item]:
    parts = list(_general(selection)), list(_questions(selection))
    return selection.interleaved(parts, lambda item: item.source)


def _general(selection: Selection) -> Iterator[Item]:
    for number, row in enumerate(fetch_lines("halueval", "general_data.json"), 1):
        prompt, text = row["user_query"], row["chatgpt_response"]
        if not selection.includes(prompt):
            continue
        wrong, quotes = row["hallucination"] == "yes", row["hallucination_spans"]
        pieces = [whole(text, wrong)]
        if wrong == bool(quotes) and all(quote in text for quote in quotes):  # some are reworded
            pieces += marked(text, [(text.index(q), text.index(q) + len(q)) for q in quotes])
        case = Case(prompt, text, writer="gpt-3.5-turbo", id=f"general/{number}")
        yield Item(case, pieces, prompt, prompt, "general")


def _questions(selection: Selection) -> Iterator[Item]:
    for number, row in enumerate(fetch_lines("halueval", "qa_one-turn_data.json"), 1):
        if not selection.includes(prompt := row["question"]):
            continue
        for kind in ("right", "hallucinated"):
            text = row[f"{kind}_answer"]
            case = Case(prompt, text, row["knowledge"], id=f"qa/{number}/{kind}")
            yield Item(case, [whole(text, kind != "right")], prompt, prompt, "qa")
