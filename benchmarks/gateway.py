"""The gateway's delay, its rate, and its replies under faults; and requests beside heavy ones.

PYTHONPATH=tests python -P benchmarks/gateway.py delay|faults|neighbours

The upstream is the tests' mock, and each server is a process of its own.
"""

import json
import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from random import Random
from statistics import median

import httpx2 as httpx
import typer
from endpoint import MockEndpoint, failure, writing
from serving import command

app = typer.Typer()

CHAT = "/v1/chat/completions"
CASES = Path(__file__).parents[1] / "tests/support/support_cases.jsonl"
PACE = 0.02  # seconds a token, as a hosted model writes


@contextmanager
def mock() -> Iterator[MockEndpoint]:
    with MockEndpoint() as upstream:
        threading.Thread(target=upstream.serve_forever, daemon=True).start()
        yield upstream
        upstream.shutdown()


def asking(case: dict, with_documents: bool = True) -> dict:
    context = case["context"] if isinstance(case["context"], str) else "\n\n".join(case["context"])
    system = "You are a helpful assistant." + f"\n\nContext:\n{context}" * with_documents
    messages = [{"role": "system", "content": system}, {"role": "user", "content": case["prompt"]}]
    return {"model": "mock", "messages": messages, "say": case["answer"]}


def cases() -> list[dict]:
    rows = map(json.loads, CASES.read_text("utf-8").splitlines())
    return [row for row in rows if row["answer"].isascii() and isinstance(row["prompt"], str)]


def streamed(web: httpx.Client, url: str, body: dict) -> tuple[float, float, dict]:
    """Seconds to the first token, and from the last to the end; and the result."""
    began, times, scores = time.perf_counter(), [], {}
    with web.stream("POST", url, json={**body, "stream": True}) as reply:
        for line in reply.iter_lines():
            for choice in json.loads(line[6:])["choices"] if line.startswith("data: {") else ():
                times += [time.perf_counter()] * bool(choice["delta"].get("content"))
                scores = choice.get("groundling", scores)
    return times[0] - began, time.perf_counter() - times[-1], scores


def spread(seconds: list[float]) -> str:
    ordered = sorted(1000 * each for each in seconds)
    return f"{median(ordered):.1f} ms, 95th percentile {ordered[int(0.95 * len(ordered))]:.1f}"


@app.command()
def delay(count: int = 40) -> None:
    def paced(request: dict) -> tuple:
        status, events = writing(request["say"])(request)
        return status, (each for each in events if not time.sleep(request.get("pace", 0)))

    with (
        mock() as upstream,
        command("--upstream", upstream.url) as (_, address),
        httpx.Client(timeout=60) as web,
    ):
        upstream.respond, chosen = paced, Random(0).sample(cases(), count)
        streamed(web, address + CHAT, asking(chosen[0]))
        for documents in False, True:
            bodies = [asking(case, documents) | {"pace": PACE} for case in chosen]
            urls = f"{upstream.url}/chat/completions", address + CHAT
            pairs = [[streamed(web, url, body) for url in urls] for body in bodies]
            print("with documents" if documents else "without")
            print("  added to the first token:", spread([b[0] - a[0] for a, b in pairs]))
            print("  last token to last verdict:", spread([b[1] for _, b in pairs]))
            bodies = [asking(case, documents) for case in cases() if case not in chosen]
            began = time.perf_counter()
            with ThreadPoolExecutor(4) as pool:
                found = list(pool.map(lambda body: streamed(web, address + CHAT, body)[2], bodies))
            sentences = sum(len(each.get("sentences", ())) for each in found)
            print(f"  sentences a second: {sentences / (time.perf_counter() - began):.1f}")
            print("  signals:", Counter(" ".join(each.get("signals", ["none"])) for each in found))


FAULTS = "none none none slow cut empty error-200 list 429 403 mid-error hang-up".split()  # noqa: SIM905


def faulty(request: dict) -> tuple:
    fault, (status, body) = request["fault"], writing(request["say"])(request)
    if fault == "429" or (fault == "403" and request.get("logprobs")):
        return failure(int(fault), "No.")
    if fault in ("empty", "error-200"):
        return 200, {"choices": []} if fault == "empty" else {"error": {"message": "Oops."}}
    if not request["stream"]:
        message = body["choices"][0]["message"]
        message |= (
            {"content": [{"type": "text", "text": request["say"]}]} if fault == "list" else {}
        )
        return status, body
    if fault in ("cut", "mid-error"):
        return status, chain(islice(body, 4), [{"error": {"message": "Oops."}}] * (fault != "cut"))
    return status, (each for each in body if not time.sleep(0.01 * (fault in ("slow", "hang-up"))))


@app.command()
def faults(count: int = 1000) -> None:
    def send(number: int) -> str:
        draw = Random(number)
        fault, text = draw.choice(FAULTS), f"The code is {number}. It is kept in the safe."
        case = {"prompt": "Which code?", "context": f"The code is {number}.", "answer": text}
        body = asking(case, draw.random() < 0.1) | {"fault": fault, "stream": draw.random() < 0.6}
        body["model"] = "strict" if fault == "403" else "mock"
        with web.stream("POST", CHAT, json=body) as reply:
            if fault == "hang-up" and body["stream"]:
                return "left"
            content = reply.read().decode()
        if {*re.findall(r"The code is (\d+)", content)} - {str(number)}:
            return "crossed"
        records = [json.loads(each) for each in re.findall(r"^(?:data: )?(\{.*)", content, re.M)]
        holders = [each for record in records for each in record.get("choices") or [record]]
        results = [each["groundling"] for each in holders if "groundling" in each]
        if not (results and "risk" in results[-1]):
            return "not scored, and marked" if results or reply.status_code != 200 else "unmarked"
        is_broken = fault in ("cut", "mid-error") and body["stream"]
        is_sound = results[-1]["text"] == text and results[-1]["signals"] and not is_broken
        return "scored" if is_sound else "falsely scored"

    with (
        mock() as upstream,
        command("--upstream", upstream.url) as (_, address),
        httpx.Client(base_url=address, timeout=60) as web,
        ThreadPoolExecutor(8) as pool,
    ):
        upstream.respond, outcomes = faulty, Counter[str]()
        for start in range(0, count, count // 5):
            outcomes.update(pool.map(send, range(start, start + count // 5)))
            memory = re.search(r"^process_resident\S+ (\S+)", web.get("/metrics").text, re.M)[1]
            print(f"after {start + count // 5}: {float(memory) / 1e6:.0f} MB")
    print(dict(outcomes))


@app.command()
def neighbours(model: str = "HuggingFaceTB/SmolLM2-135M-Instruct") -> None:
    def chat(text: str, **more: object) -> tuple[str, dict]:
        return CHAT, {"messages": [{"role": "user", "content": text}], **more}

    notes = " ".join(f"Crate {n} holds {n * 7} pumps." for n in range(300))
    check = {"prompt": "How many?", "answer": "Crate 5 holds 35 pumps.", "context": notes}
    shorts = {
        "chat": chat("What is the capital of France?", max_tokens=8),
        "check": ("/v1/check", {"prompt": "Who wrote Emma?", "answer": "Jane Austen wrote it."}),
    }
    heavy = {  # each with the seconds after which its client hangs up
        "an evidence check": (("/v1/check", {**check, "evidence": True}), 8),
        "the same, hung up on": (("/v1/check", {**check, "evidence": True}), 0.4),
        "a 3.9 MB prompt": (chat("It is long. " * 325_000), 8),
        "a prompt of 3,000 tokens": (chat(notes, max_tokens=1), 8),
        "n=8": (chat("Tell me a long story.", n=8, max_tokens=500, temperature=1), 8),
    }

    def timed(request: tuple[str, dict], patience: float = 120) -> float:
        began = time.perf_counter()
        with suppress(httpx.ReadTimeout):
            httpx.post(address + request[0], json=request[1], timeout=patience)
        return time.perf_counter() - began

    def typical(measure: Callable[[], float]) -> float:
        return median(measure() for _ in range(3))

    with command("--model", model, "--verifier", "none") as (_, address):
        for kind, short in shorts.items():
            alone = typical(lambda short=short: timed(short))
            print(f"a short {kind} alone: {alone:.2f} s; beside")
            for name, (request, patience) in heavy.items():
                with ThreadPoolExecutor() as pool:
                    pool.submit(timed, request, patience)
                    time.sleep(0.05 if "MB" in name else 0.5)
                    print(f"  {name}: {timed(short) / alone:.1f} times")
                time.sleep(3)


if __name__ == "__main__":
    app()
