"""The gateway beyond its capacity, and `compare` on traffic that is the same or worse.

PYTHONPATH=tests python -P benchmarks/overload.py load|huge|compare

The upstream is the tests' mock, and the gateway is a process of its own.
"""

import json
import re
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count, product
from pathlib import Path
from random import Random
from statistics import median

import httpx2 as httpx
import typer
from endpoint import MockEndpoint, writing
from serving import command

from groundling import lab
from groundling.answer import Answer, Sentence
from groundling.files.saving import write_lines

app = typer.Typer()

EVERYDAY = json.loads(Path(__file__).with_name("support_answers.json").read_bytes())
CHAT = "/v1/chat/completions"


class Traffic:
    """Answers of three sentences. Each has a document of its own, so that no cache helps."""

    def __init__(self, web: httpx.Client) -> None:
        self.web, self.sent, self._numbers = web, list[str](), count()

    def send(self, padding: str = "") -> tuple[bool, float, float]:
        """Return whether it was scored, the seconds that it took, and when it ended."""
        draw = Random(number := next(self._numbers))
        group = draw.choice(EVERYDAY)
        said = [answer for each in group["answers"].values() for _, _, answer in each]
        context = (
            group["context"] if isinstance(group["context"], str) else "\n\n".join(group["context"])
        )
        system = (
            f"You are a helpful assistant.\n\nContext:\nThis is file {number}. {context}{padding}"
        )
        messages = [{"role": "system", "content": system}, {"role": "user", "content": "Tell me."}]
        body = {"model": "mock", "messages": messages, "stream": number % 2 == 0}
        body["say"] = " ".join(draw.sample(said, 3))
        self.sent.append(name := f"request-{number}")
        began = time.perf_counter()
        text = self.web.post(CHAT, json=body, headers={"x-request-id": name}).text
        ended = time.perf_counter()
        return '"risk"' in text and '"error"' not in text, ended - began, ended

    def megabytes(self) -> float:
        return self.metric("process_resident_memory_bytes") / 1e6

    def metric(self, name: str) -> float:
        return float(re.search(rf"^{name} (\S+)", self.web.get("/metrics").text, re.M)[1])


@contextmanager
def gateway(verifier: str) -> Iterator[Traffic]:
    with MockEndpoint() as upstream, tempfile.TemporaryDirectory() as folder:
        threading.Thread(target=upstream.serve_forever, daemon=True).start()
        upstream.respond = lambda request: writing(request["say"])(request | {"logprobs": False})
        flags = (
            "--upstream",
            upstream.url,
            "--verifier",
            verifier,
            "--log",
            (log := Path(folder, "log")),
        )
        with command(*flags) as (_, address), httpx.Client(base_url=address, timeout=120) as web:
            yield (traffic := Traffic(web))
        upstream.shutdown()
        logged = Counter(json.loads(line)["request_id"] for line in log.read_bytes().splitlines())
        once = sum(logged[name] == 1 for name in traffic.sent)
        print(f"logged exactly once: {once} of {len(traffic.sent)}")


@app.command()
def load(seconds: float = 60, verifier: str = "default") -> None:
    """Capacity is the rate for two clients that each wait for their reply."""
    with gateway(verifier) as traffic, ThreadPoolExecutor(200) as pool:

        def in_turn(end: float) -> int:
            return sum(traffic.send()[0] for _ in iter(lambda: time.perf_counter() < end, False))

        began = time.perf_counter()
        capacity = sum(pool.map(in_turn, [began + seconds] * 2)) / (time.perf_counter() - began)
        print(f"capacity: {capacity:.2f} a second, {traffic.megabytes():.0f} MB")
        for times in 2, 10:
            draw, began, sent = Random(0), (due := time.perf_counter()), []
            while (due := due + draw.expovariate(times * capacity)) < began + seconds:
                time.sleep(max(due - time.perf_counter(), 0))
                sent.append(pool.submit(traffic.send))
            found = [each.result() for each in sent]
            scored = [took for is_scored, took, _ in found if is_scored]
            others = sorted(1000 * took for is_scored, took, _ in found if not is_scored) or [0]
            rate = len(scored) / (max(ended for _, _, ended in found) - began)
            print(
                f"{times} times: {len(scored)} of {len(found)} scored,"
                f" {rate / capacity:.0%} of capacity,"
                f" in {median(scored):.1f} s and at most {max(scored):.1f};"
                f" the others in {median(others):.0f} ms and at most {others[-1]:.0f},"
                f" {sum(each > 100 for each in others)} over 100;"
                f" {traffic.megabytes():.0f} MB"
            )


@app.command()
def huge() -> None:
    """A small request alone, and beside four contexts of 2 MB."""
    padding = " ".join(f"Crate {n} holds {n * 7} pumps." for n in range(66_000))
    with gateway("default") as traffic, ThreadPoolExecutor() as pool:
        alone = median(traffic.send()[1] for _ in range(5))
        others = [pool.submit(traffic.send, f" {n}. {padding}") for n in range(4)]
        time.sleep(1)
        beside = [traffic.send() for _ in range(3)]
        scored, took = sum(each[0] for each in beside), median(each[1] for each in beside)
        print(f"small: {scored} of 3 scored, in {took / alone:.1f} times as long")
        print("huge:", [(each.result()[0], round(each.result()[1], 1)) for each in others])
        print(f"another huge one: {traffic.send(padding)[1]:.1f} s")
        before = traffic.metric("process_cpu_seconds_total")
        time.sleep(10)
        spent = traffic.metric("process_cpu_seconds_total") - before
        print(f"processor seconds after the replies: {spent:.1f}")


@app.command()
def compare(trials: int = 400) -> None:
    """Simulated flags. Questions differ in their chance of one, and 5 % of answers go unchecked."""

    def write(path: Path, chances: dict[str, float]) -> Path:
        def answer(question: str, chance: float) -> dict:
            risk, unchecked = float(draw.random() < chance), draw.random() < 0.05
            sentence = Sentence(
                "A.", 0, 2, risk, bool(risk), unchecked="overloaded" if unchecked else None
            )
            found = Answer(None, "A.", risk, bool(risk), "m", False, "c", (sentence,), ())
            return found.to_dict() | {"question": question}

        write_lines(path, (answer(*each) for each in chances.items()))
        return path

    def questions(name: str) -> dict[str, float]:
        return {f"{name}{n}": draw.betavariate(1, 9) for n in range(size)}

    draw = Random(0)
    with tempfile.TemporaryDirectory() as folder:
        for size, is_paired, factor in product((250, 500), (False, True), (1, 2)):
            verdicts = Counter[str]()
            for _ in range(trials):
                first = questions("a")
                second = {
                    k: factor * v for k, v in (first if is_paired else questions("b")).items()
                }
                files = (
                    write(Path(folder, "a.jsonl"), first),
                    write(Path(folder, "b.jsonl"), second),
                )
                verdicts[lab.compare(*files).summary["verdict"]] += 1
            kind = "paired" if is_paired else "unpaired"
            print(f"{size} a side, {kind}, 10 % to {10 * factor} %: {dict(verdicts)}")


if __name__ == "__main__":
    app()
