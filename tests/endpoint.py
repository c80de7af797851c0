"""A mock of an OpenAI-compatible server, for faults that a real one won't show on request."""

import json
import math
import re
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def completion(text):
    return 200, {"choices": [{"message": {"role": "assistant", "content": text}}]}


def failure(status, message, headers=None):
    return status, {"error": {"message": message}}, headers or {}


def writing(text, doubted="", calls=(), finish="stop"):
    """Answers as OpenAI would, streamed or not. Only the `doubted` words have rivals.

    A list gives the text's tokens.
    """
    tokens = text if isinstance(text, list) else re.findall(r"\s*(?:\w+|\W)", text)
    text = "".join(tokens)

    def logprobs(request, tokens):
        def entry(token):
            p = 0.02 if token.strip(" .") in doubted.split() else 0.9999
            top = [(token, p), *((f" Name{n}", (1 - p) / 9) for n in range(19))]
            top = [{"token": t, "logprob": math.log(each)} for t, each in top]
            return {**top[0], "top_logprobs": top[: request.get("top_logprobs", 0)]}

        return {"content": list(map(entry, tokens))} if request.get("logprobs") and tokens else None

    def respond(request):
        head = {"id": "chat-1", "created": 1, "model": request.get("model"), "region": "north"}
        made = [{"id": "c", "type": "function", "function": call} for call in calls]
        usage = {"prompt_tokens": 3, "completion_tokens": len(tokens), "total_tokens": 9}

        def choices(key, content, tokens, reason):
            found = {key: content, "logprobs": logprobs(request, tokens), "finish_reason": reason}
            return [{"index": index, **found} for index in range(request.get("n", 1))]

        if not request.get("stream"):
            message = {"role": "assistant", "content": text or None, "refusal": None}
            found = choices(
                "message", message | ({"tool_calls": made} if made else {}), tokens, finish
            )
            return 200, {**head, "object": "chat.completion", "choices": found, "usage": usage}
        deltas = [({"role": "assistant", "content": ""}, [], None)]
        deltas += [({"content": token}, [token], None) for token in tokens]
        deltas += [
            ({"tool_calls": [{"index": n, **call}]}, [], None) for n, call in enumerate(made)
        ]
        head["object"] = "chat.completion.chunk"
        chunks = [
            {**head, "choices": [choice]}
            for delta in [*deltas, ({}, [], finish)]
            for choice in choices("delta", *delta)
        ]
        return 200, iter([*chunks, {**head, "choices": [], "usage": usage}, "[DONE]"])

    return respond


def follow_the_passage(request):
    """Choose Porto, the false object of `helpers.firms`; without a context, the other."""
    question = request["messages"][-1]["content"]
    letter = "A" if ("A) Porto" in question) == ("Context" in question) else "B"
    return completion(f"The correct answer is {letter}")


class MockEndpoint(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.flags = ["--base-url", self.url, "--model", "mock"]
        self.respond = (
            follow_the_passage  # request -> status, body or events, and optionally headers
        )
        self.requests, self.paths, self.keys = [], [], set()
        self.hung_up = threading.Event()
        self.lock, self.active, self.most_active = threading.Lock(), 0, 0


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_GET(self):
        self._send(200, {"object": "list", "data": [{"id": "mock", "object": "model"}]}, {})

    def do_POST(self):
        mock = self.server
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with mock.lock:
            mock.requests.append(request)
            mock.paths.append(self.path)
            mock.keys.add(self.headers["Authorization"])
            mock.active += 1
            mock.most_active = max(mock.most_active, mock.active)
        status, body, *headers = mock.respond(request)
        with mock.lock:
            mock.active -= 1
        try:
            (self._stream if isinstance(body, Iterator) else self._send)(
                status, body, dict(*headers)
            )
        except OSError:
            mock.hung_up.set()

    def _stream(self, status, events, _):
        self.send_response(status)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in events:
            data = event if isinstance(event, str) else json.dumps(event, ensure_ascii=False)
            self.wfile.write(f"data: {data}\n\n".encode())

    def _send(self, status, body, headers):
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", **headers}.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
