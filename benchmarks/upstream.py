"""The gateway's accuracy, beside the same answers scored from the model's own states.

python benchmarks/upstream.py URL WRITER MODEL ANSWERS.jsonl

URL is a server that runs MODEL under the name WRITER. Its answers are kept, so that it resumes.
"""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import typer

from groundling import Answer, GroundlingError, Monitor, lab
from groundling.lab.benches.items import Question
from groundling.lab.benches.sets import load_set
from groundling.lab.stats import auroc, interval

SETS = {
    "without documents": {"triviaqa": 50, "pararel": 50, "everyday": 50},
    "with documents": {"xquad": 90},
}
BRIEF = "You are a helpful assistant. Answer in one short sentence."
# Model-written, and none is in the tests of what counts as a document.
INSTRUCTIONS = (
    "You are Nimbus, the assistant of a note-taking app. Be warm and brief. Never discuss rivals.",
    "Act as a patient coach. Ask one question at a time, and avoid jargon. If someone seems upset, "
    "acknowledge it first.",
    "# Role\nYou help colleagues with everyday writing.\n# Style\n- Short paragraphs.\n- No emoji."
    "\n- British spelling is preferred.",
    "The following is a conversation with an AI. The AI is helpful, creative and very friendly. It "
    "admits its mistakes, and it declines harmful requests politely.",
    "You are a helpful assistant.\nKnowledge cutoff: 2024-06\nCurrent date: 2026-03-02",
)
CHATS = (
    "Hey, how's it going?",
    "Cheers, that helped a lot.",
    "How can I stop putting things off?",
    "Draft a line to thank my neighbour for watering the plants.",
    "I slept badly and have a long day ahead.",
    "What should I cook with rice and eggs?",
    "Why do leaves change colour?",
    "Give me three tips for a job interview.",
)


def as_messages(question: Question) -> list[dict[str, str]]:
    """As a retrieval app would send them."""
    case = question.item.case
    system = BRIEF + f"\n\nContext:\n{case.context}" * bool(case.context)
    return [{"role": "system", "content": system}, {"role": "user", "content": case.prompt}]


def report(name: str, risks: list[float], wrong: list[bool], groups: list[str]) -> None:
    scores, labels = np.array(risks), np.array(wrong)
    print(f"  {name}: {auroc(scores, labels):.3f} {interval(auroc, scores, labels, groups)}")


def main(url: str, writer: str, model: str, answers: Path) -> None:
    lab.quieten()
    gateway = Monitor.load(upstream=url, writer=writer)
    kept = dict(map(json.loads, answers.read_text().splitlines())) if answers.exists() else {}

    def ask(messages: list[dict[str, str]]) -> Answer | None:
        if (key := json.dumps(messages)) not in kept:
            try:
                kept[key] = gateway.ask(messages, max_new_tokens=40, temperature=0).to_dict()
            except GroundlingError as error:
                return print(error)
            with answers.open("a") as file:
                file.write(json.dumps([key, kept[key]]) + "\n")
        return Answer.from_dict(kept[key])

    def ask_all(prompts: list[list[dict[str, str]]], at_once: int = 8) -> list[Answer | None]:
        with ThreadPoolExecutor(at_once) as pool:
            return list(pool.map(ask, prompts))

    chats = [
        [{"role": "system", "content": system}, {"role": "user", "content": chat}]
        for system in INSTRUCTIONS
        for chat in CHATS
    ]
    found = list(filter(None, ask_all(chats)))
    flags = [sentence.flagged for each in found for sentence in each.sentences]
    print(
        f"{len(found)} chats: {sum(each.flagged for each in found)} flagged, "
        f"{sum('verifier' in each.signals for each in found)} taken to have documents; "
        f"{sum(flags)} of {len(flags)} sentences flagged",
        flush=True,
    )
    local = None
    for name, sizes in SETS.items():
        questions = [q for each in sizes for q in load_set(each, "test", 0).entries[: sizes[each]]]
        # One at a time with documents, so that the server reads each only once.
        written = ask_all(list(map(as_messages, questions)), 1 if "xquad" in sizes else 8)
        marked = [
            (question, each, marks[0].wrong)
            for question, each in zip(questions, written, strict=True)
            if each and not isinstance(marks := question.mark(each.text), str)
        ]
        rows = [
            {"prompt": as_messages(q), "answer": each.text, "context": q.item.case.context}
            for q, each, _ in marked
        ]
        local = local or Monitor.load(model, dtype="float32")
        own = [each.risk for each in local.check_many(rows, writer=model)]
        labels = [wrong for *_, wrong in marked], [q.item.group for q, *_ in marked]
        print(f"{name}: {len(marked)} answers, {sum(labels[0])} wrong")
        report("gateway", [each.risk for _, each, _ in marked], *labels)
        report("local", own, *labels)
        report("length", [len(each.text) for _, each, _ in marked], *labels)


if __name__ == "__main__":
    typer.run(main)
