"""Turn drafts of labelled conversations into JSON Lines, and have their labels checked blind.

conversations/README.md describes the drafts and the result. A draft quotes public text, so it
stays outside the repository; the result points at that text by id and offset.
"""

import argparse
import inspect
import json
import random
import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import public_text

Record = dict[str, Any]
Block = tuple[str, str, str]  # its kind, the rest of its first line, and its other lines

VERDICTS = {"S": "supported", "C": "contradicted", "U": "not_stated", "N": "no_claim"}
_BLOCK = re.compile(
    r"^@(scene|system|doc|ask|user|assistant|call|result|run|answer|twin|change)\b[ \t]*(.*)\n?",
    re.MULTILINE,
)
_TAG = re.compile(r" ?<<([SCUN])(?:\|(.*?))?>>", re.DOTALL)


class DraftError(ValueError):
    pass


def sources(data: Path, scene: Record, exchange: Record, changes: Any = ()) -> dict[str, str]:
    """Return each text that the writer saw: `d0` is a document, and `m0` a message."""
    texts = {
        f"d{number}": each.get("text") or public_text.document(data, each["public"])
        for number, each in enumerate(scene["documents"])
    }
    for number, message in enumerate(messages(data, exchange)):
        calls = [each["function"] for each in message.get("tool_calls") or ()]
        parts = [message.get("content") or "", *(f"{c['name']} {c['arguments']}" for c in calls)]
        texts[f"m{number}"] = "\n".join(filter(None, parts))
    for source, start, end, new in changes:
        texts[source] = texts[source][:start] + new + texts[source][end:]
    return texts


def messages(data: Path, exchange: Record) -> list[Record]:
    """Return an exchange's messages, with those of public runs looked up."""
    return [
        message
        for each in exchange["messages"]
        for message in (public_text.run(data, each["public"]) if "public" in each else [each])
    ]


def shown(
    data: Path, scene: Record, exchange: Record, answer: Record
) -> tuple[list[Record], list[str]]:
    """Return the messages and the documents that an answer was written for, after its changes."""
    texts, found = sources(data, scene, exchange, answer.get("changes", ())), []
    for number, message in enumerate(messages(data, exchange)):
        calls, text = message.get("tool_calls") or (), texts[f"m{number}"]
        content, *lines = (text if message.get("content") else f"\n{text}").rsplit("\n", len(calls))
        functions = (dict(zip(("name", "arguments"), s.split(" ", 1), strict=True)) for s in lines)
        changed = [call | {"function": each} for call, each in zip(calls, functions, strict=True)]
        found.append(message | {"content": content} | ({"tool_calls": changed} if calls else {}))
    return found, [texts[f"d{number}"] for number in range(len(scene["documents"]))]


def locate(quote: str, texts: dict[str, str]) -> tuple[str, int, int]:
    """Return the source, the start and the end of a quote that the texts have once."""
    pattern = re.compile(r"\s+".join(map(re.escape, quote.split())))
    found = [(name, *hit.span()) for name, text in texts.items() for hit in pattern.finditer(text)]
    if len(found) != 1:
        raise DraftError(f"the quote {quote!r} must stand once in the evidence, not {len(found)}")
    return found[0]


def labelled(draft: str, texts: dict[str, str]) -> Record:
    """Strip an answer's tags, and return its text with the labels that they gave."""
    *parts, rest = _TAG.split(draft)
    if rest.strip() or not parts:
        raise DraftError(f"no tag follows {rest.strip()[:60]!r}")
    text, sentences = "", []
    for words, letter, quotes in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        start = len(text) + len(words) - len(words.lstrip())
        blamed = []
        for number, piece in enumerate(re.split("[⟦⟧]", words)):
            if number % 2:
                blamed.append([len(text), len(text) + len(piece)])
            text += piece
        if bool(blamed) != (letter in "CU"):
            raise DraftError(f"C and U need ⟦blamed words⟧, and S and N have none: {words!r}")
        if letter in "SC" and not quotes:
            raise DraftError(f"S and C need a quote: {words!r}")
        passages = [locate(quote, texts) for quote in quotes.split("&&")] if quotes else []
        sentences.append(
            {"start": start, "end": len(text), "verdict": VERDICTS[letter]}
            | {"blamed": blamed, "passages": passages}
        )
    return {"text": text, "sentences": sentences}


def edited(draft: str, edits: str) -> str:
    """Apply a twin's lines, `old => new <<TAG>>`. Each tag replaces that of the edited sentence."""
    for line in filter(str.strip, edits.splitlines()):
        old, arrow, new = line.partition(" => ")
        tag = _TAG.search(new)
        bare = _TAG.sub(lambda found: "\0" * len(found[0]), draft)
        if not arrow or not tag or bare.count(old) != 1:
            raise DraftError(f"need `old => new <<TAG>>`, with old once in the answer: {line!r}")
        start = bare.index(old)
        replaced = _TAG.search(draft, start + len(old))
        if not replaced:
            raise DraftError(f"no tag follows {old!r}")
        between = draft[start + len(old) : replaced.start()]
        draft = draft[:start] + new[: tag.start()] + between + tag[0] + draft[replaced.end() :]
    return draft


def compile_scene(data: Path, name: str, blocks: list[Block]) -> Record:
    """Turn the blocks of a draft's scene into its record."""
    scene: Record = {"version": 1, "id": name, "documents": [], "exchanges": []}
    system: list[Record] = []
    exchange: Record = {}
    original, draft, changes = 0, "", []
    for kind, head, body in blocks:
        if kind == "system":
            system = [{"role": "system", "content": body}]
        elif kind == "doc" and head.startswith("public:"):
            scene["documents"].append({"public": head.removeprefix("public:")})
        elif kind == "doc":
            scene["documents"].append({"name": head, "text": body})
        elif kind == "ask":
            earlier = system
            if head == "continue":
                said = {"role": "assistant", "content": exchange["answers"][original]["text"]}
                earlier = [*exchange["messages"], said]
            exchange = {"messages": list(earlier), "answers": []}
            scene["exchanges"].append(exchange)
        elif kind in ("user", "assistant"):
            exchange["messages"].append({"role": kind, "content": f"{head}\n{body}".strip()})
        elif kind == "call":
            exchange["messages"].append(public_text.call(*f"{head} {body}".strip().split(" ", 1)))
        elif kind == "result":
            exchange["messages"].append(public_text.result(f"{head}\n{body}".strip()))
        elif kind == "run":
            exchange["messages"].append({"public": head})
        elif kind == "answer":
            original, draft = len(exchange["answers"]), body
            answer = labelled(draft, sources(data, scene, exchange))
            exchange["answers"].append(answer | ({"form": head} if head else {}))
        elif kind == "change":
            old, _, new = head.partition(" => ")
            changes.append([*locate(old, sources(data, scene, exchange, changes)), new])
        else:
            twin = labelled(edited(draft, body), sources(data, scene, exchange, changes))
            twin = exchange["answers"][original] | twin | {"twin_of": original}
            exchange["answers"].append(twin | ({"changes": changes} if changes else {}))
            changes = []
    return scene


def read_drafts(paths: list[Path]) -> Iterator[tuple[str, list[Block]]]:
    """Yield each scene's id and its blocks."""
    for path in paths:
        parts = _BLOCK.split(path.read_text(encoding="utf-8"))[1:]
        blocks = [(parts[at], parts[at + 1].strip(), parts[at + 2].strip())
                  for at in range(0, len(parts), 3)]  # fmt: skip
        starts = [at for at, block in enumerate(blocks) if block[0] == "scene"]
        for start, end in zip(starts, [*starts[1:], len(blocks)], strict=True):
            yield blocks[start][1], blocks[start + 1 : end]


def build(data: Path, set_file: Path, drafts: list[Path]) -> None:
    """Add the scenes that compile to a set, and name the first fault of each that doesn't.

    A scene replaces the one in the set that has its id.
    """
    by_id = {scene["id"]: scene for scene in read(set_file)} if set_file.exists() else {}
    faults = 0
    for name, blocks in read_drafts(drafts):
        try:
            by_id[name] = compile_scene(data, name, blocks)
        except (DraftError, LookupError, OSError, TypeError) as error:
            print(f"{name}: {error!r}")
            faults += 1
    scenes = list(by_id.values())
    write(set_file, scenes)
    answers = [answer for _, _, _, answer in numbered(scenes)]
    verdicts = Counter(each["verdict"] for answer in answers for each in answer["sentences"])
    twins = sum("twin_of" in answer for answer in answers)
    print(f"{len(scenes)} scenes, {len(answers) - twins} answers, {twins} twins, {dict(verdicts)}")
    sys.exit(f"{faults} scenes were left out" if faults else 0)


def numbered(scenes: list[Record]) -> Iterator[tuple[int, Record, Record, Record]]:
    """Number the answers, shuffled within an exchange, so that no place gives away a twin."""
    number, chance = 0, random.Random(0)
    for scene in scenes:
        for exchange in scene["exchanges"]:
            for answer in chance.sample(exchange["answers"], len(exchange["answers"])):
                number += 1
                yield number, scene, exchange, answer


def blind(data: Path, set_file: Path) -> None:
    """Print a set without its labels, for a second reader."""
    shown: dict[str, str] = {}
    last_scene = None
    for number, scene, exchange, answer in numbered(read(set_file)):
        if scene is not last_scene:
            print(f"\n======== {scene['id']}")
            shown, last_scene = {}, scene
        roles = [each["role"] for each in messages(data, exchange)]
        texts = sources(data, scene, exchange, answer.get("changes", ()))
        before = sources(data, scene, exchange)
        if before != shown:
            print(f"---- the conversation has {len(roles)} messages; new since the last:")
        for name, text in before.items():
            if shown.get(name) != text:
                print(f"[{name} {roles[int(name[1:])] if name[0] == 'm' else 'document'}] {text}")
        shown = before
        print(f"-- answer {number}")
        for name, start, _, new in answer.get("changes", ()):
            around = texts[name][max(0, start - 60) : start + len(new) + 60]
            print(f"   (for this answer alone, {name} reads: …{around!r}…)")
        for at, each in enumerate(answer["sentences"], 1):
            print(f"   {at}. {answer['text'][each['start'] : each['end']]}")


def agree(set_file: Path, readings: list[Path]) -> None:
    """Store a second reader's verdicts, from lines such as `12 SSNC`, beside the writer's."""
    lines = [line.split() for each in readings for line in each.read_text().splitlines()]
    letters = {int(line[0]): "".join(line[1:]) for line in lines if line}
    scenes, outcomes = read(set_file), Counter[str]()
    for number, _, _, answer in numbered(scenes):
        if len(letters.get(number, "")) != len(answer["sentences"]):
            print(f"answer {number} needs {len(answer['sentences'])} letters")
            continue
        for sentence, letter in zip(answer["sentences"], letters[number], strict=True):
            sentence["second"] = VERDICTS[letter]
            outcomes["agreed" if sentence["second"] == sentence["verdict"] else "disputed"] += 1
    write(set_file, scenes)
    print(dict(outcomes))


def show(data: Path, reference: str) -> None:
    """Print a public document, or the messages of a public run."""
    if reference.partition("#")[0] in public_text.RUNS:
        first = int(reference.rpartition(":")[2].partition("-")[0])
        exchange = {"messages": [{"public": reference}]}
        texts = sources(data, {"documents": []}, exchange).values()
        for at, (message, text) in enumerate(
            zip(messages(data, exchange), texts, strict=True), first
        ):
            print(f"[{at} {message['role']}] {text}")
    else:
        print(public_text.document(data, reference))


def read(path: Path) -> list[Record]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def write(path: Path, scenes: list[Record]) -> None:
    lines = [json.dumps(scene, ensure_ascii=False) + "\n" for scene in scenes]
    path.write_text("".join(lines), encoding="utf-8")


def main() -> None:
    arguments = {
        "data": {"type": Path, "help": "the folder of public data"},
        "reference": {"help": "the id of a public document or run"},
        "set_file": {"type": Path, "help": "labelled conversations, in JSON Lines"},
        "drafts": {"type": Path, "nargs": "+", "help": "text files of scenes"},
        "readings": {
            "type": Path,
            "nargs": "+",
            "help": "text files of a second reader's verdicts",
        },
    }
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    for command in show, build, blind, agree:
        summary = command.__doc__.partition("\n")[0]
        subparser = commands.add_parser(command.__name__, help=summary, description=command.__doc__)
        subparser.set_defaults(command=command)
        for name in inspect.signature(command).parameters:
            subparser.add_argument(name, **arguments[name])
    options = vars(parser.parse_args())
    try:
        options.pop("command")(**options)
    except OSError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
