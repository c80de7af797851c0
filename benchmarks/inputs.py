"""Each command's time and memory at a usual size of input and at ten times that.

`--tiny` takes the tests' toy model, which leaves groundling's own share of the work.
"""

import csv
import json
import random
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import openpyxl
import typer

from groundling import defaults
from groundling.files.saving import write_lines
from groundling.files.sheets import write_csv
from groundling.lab.facts.fact import Fact
from groundling.lab.traces.records import Traced, TraceOutcome
from groundling.tracing.result import KINDS, Trace, TracedToken

TOWNS = ["Porto", "Paris", "Rome", "Berlin", "Madrid", "Oslo", "Vienna", "Dublin"]
PARAGRAPH = "Firm {0} makes pumps for fish farms. It is based in Porto, and has {0} staff."
# The peak comes from the process itself: `ru_maxrss` would include what its parent had.
MEASURED = """
import atexit, sys, time
from groundling.cli import main
peak = lambda: open('/proc/self/status').read().split('VmHWM:')[1].split()[0]
atexit.register(lambda: print(time.process_time(), peak(), file=sys.stderr))
main()
"""

Command = list[Any]


@dataclass(frozen=True)
class Desk:
    """Makes the input of each job, `count` rows of it, and gives the command to time."""

    folder: Path
    count: int
    model: str
    probe: str | None

    def run(self, *command: Any) -> tuple[float, float]:
        """Seconds of the processor, and MiB at the peak."""
        arguments = [sys.executable, "-c", MEASURED, *map(str, command)]
        done = subprocess.run(arguments, cwd=self.folder, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
        seconds, kilobytes = map(float, done.stderr.split()[-2:])
        return seconds, kilobytes / 1024

    @property
    def scoring(self) -> Command:
        return ["--model", self.model, *(["--probe", self.probe] if self.probe else [])]

    def save(self, name: str, rows: list[dict[str, Any]]) -> Path:
        path = self.folder / name
        if path.suffix == ".csv":
            write_csv(path, rows)
        elif path.suffix == ".xlsx":
            book = openpyxl.Workbook(write_only=True)
            sheet = book.create_sheet()
            for row in [rows[0], *(row.values() for row in rows)]:
                sheet.append(list(row))
            book.save(path)
        elif path.suffix == ".json":
            path.write_text(json.dumps(rows, indent=1), encoding="utf-8")
        else:
            write_lines(path, rows)
        return path

    def text(self) -> Path:
        path = self.folder / "report.txt"
        path.write_text("\n\n".join(map(PARAGRAPH.format, range(self.count))), encoding="utf-8")
        return path

    def log(self, name: str = "log.jsonl") -> Path:
        rows = [
            {
                "prompt": f"How many staff has firm {n}?",
                "context": PARAGRAPH.format(n),
                "answer": f"Firm {n} has {n + n % 2} staff.",
                "label": "wrong" if n % 2 else "right",
            }
            for n in range(self.count)
        ]
        return self.save(name, rows)

    def facts(self) -> Path:
        """There are more towns as there are more firms."""
        places = [n % (self.count // 10 + 2) for n in range(self.count)]
        towns = [f"{TOWNS[place % len(TOWNS)]} {place}" for place in places]
        rows = [
            {
                "subject": f"Firm {n}",
                "relation": "seat",
                "query": f"Firm {n} is based in",
                "object": town,
                "template": "[X] is based in [Y].",
                "false_object": town,
                "true_object": "Lisbon",
                "passage": f"Firm {n} makes pumps. Firm {n} is based in {town}.",
                "link": "[X] is based where [Y] is.",
            }
            for n, town in enumerate(towns)
        ]
        return self.save("facts.csv", rows)

    def traces(self) -> Path:
        draw, rows = random.Random(0), []
        for n in range(self.count):
            restored = [{k: (draw.random() + n % 2 / 4) / 2 for k in KINDS} for _ in range(8)]
            tokens = tuple(TracedToken("a", at < 3, each) for at, each in enumerate(restored))
            fact = Fact(f"Firm {n // 4}", f"P{n // 4 % 20}", "It is in", f"Town {n}", "Lisbon")
            outcome = TraceOutcome.UNGROUNDED if n % 2 else TraceOutcome.GROUNDED
            rows.append(Traced("m", fact, outcome, "a", Trace("a", 0.9, 0.1, tokens)).to_dict())
        return self.save("traces.jsonl", rows)

    def ask(self, *flags: Any) -> Command:
        return ["ask", "Where is firm 7?", "--max-new-tokens", 8, *self.scoring, *flags]

    def check(self, log: str, out: str, *flags: Any) -> Command:
        return ["check", self.log(log), "--out", out, *self.scoring, *flags]

    def export(self) -> Command:
        self.run(*self.check("log.jsonl", "scored.jsonl"))
        files = ["scored.jsonl", "--log", "log.jsonl", "--out", "sheet.csv"]
        return ["label", "export", *files, "--limit", self.count // 5]

    def calibrate(self) -> Command:
        self.run(*self.export())
        with (self.folder / "sheet.csv").open(encoding="utf-8-sig", newline="") as file:
            rows = [{"id": row["id"], "label": n % 2} for n, row in enumerate(csv.DictReader(file))]
        labels = self.save("labels.csv", rows)
        return ["calibrate", "scored.jsonl", labels, "--out", "new.safetensors", *self.scoring[2:]]

    def fit(self) -> Command:
        import towns

        corpus = self.save("towns.csv", list(map(towns.article, range(self.count))))
        text = ["--corpus", corpus, "--limit", 2 * self.count, "--tagger", "rules"]
        return ["fit", self.model, *text, "--questions", 0, "--contexts", 0, "--out", "p"]

    def on_facts(self, command: str, *, model: bool = True) -> Command:
        flags = ["--model", self.model] * model
        return [*command.split(), self.facts(), *flags, "--out", "out.jsonl"]


Jobs = dict[str, tuple[int, Callable[[Desk], Command]]]  # the usual size, and the command
REAL: Jobs = {
    "ask --context": (20, lambda d: d.ask("--context", d.text())),
    "ask --evidence": (20, lambda d: d.ask("--context", d.text(), "--evidence")),
    "check": (30, lambda d: d.check("log.jsonl", "out.jsonl")),
    "quiz": (30, lambda d: d.on_facts("quiz --mode next-token")),
    "trace": (6, lambda d: d.on_facts("trace")),
}
TINY: Jobs = {
    "check": (1000, lambda d: d.check("log.jsonl", "out.jsonl")),
    "check Excel": (1000, lambda d: d.check("log.xlsx", "out.csv")),
    "check JSON": (1000, lambda d: d.check("log.json", "out.parquet", "--html", "page.html")),
    "ask --documents": (1000, lambda d: d.ask("--guard", "retrieve", "--documents", d.text())),
    "label export": (1000, Desk.export),
    "calibrate": (1000, Desk.calibrate),
    "bench": (300, lambda d: ["bench", d.log(), *d.scoring]),
    "fit": (1000, Desk.fit),
    "counterfactuals": (3000, lambda d: d.on_facts("facts counterfactuals --keep-unknown")),
    "passages": (3000, lambda d: d.on_facts("facts passages", model=False)),
    "multihop": (3000, lambda d: d.on_facts("facts multihop", model=False)),
    "quiz": (1000, lambda d: d.on_facts("quiz")),
    "trace": (1300, lambda d: ["trace", d.traces()]),
    "detector fit": (1300, lambda d: ["detector", "fit", d.traces(), "--out", "d.json"]),
}


def toy_model(folder: Path) -> tuple[str, str]:
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    import tiny
    import towns

    towns.train(folder)
    return str(folder), str(tiny.probe(towns.trained(), tiny.tokenizer(), folder / "probe"))


def main(
    jobs: Annotated[list[str] | None, typer.Argument(help="By default, all.")] = None,
    tiny: bool = False,
) -> None:
    known, precision = (TINY, []) if tiny else (REAL, ["--dtype", "float32"])
    with TemporaryDirectory() as home:
        model, probe = toy_model(Path(home)) if tiny else (defaults.MODEL, None)
        for name in jobs or known:
            usual, command = known[name]
            for count in usual, 10 * usual:
                with TemporaryDirectory() as folder:
                    desk = Desk(Path(folder), count, model, probe)
                    seconds, memory = desk.run(*command(desk), *precision)
                print(f"{name}, {count}: {seconds:.1f} s, {memory:.0f} MiB", flush=True)


if __name__ == "__main__":
    typer.run(main)
