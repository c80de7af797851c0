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


def messaging(*blocks):
    """Answers as Anthropic would, streamed or not. A string is a block of text."""
    blocks = [{"type": "text", "text": each} if isinstance(each, str) else each for each in blocks]
    reason = "tool_use" if blocks[-1]["type"] == "tool_use" else "end_turn"
    stop = {"stop_reason": reason, "stop_sequence": None}

    def events(index, block):
        start, deltas = block, []
        if block["type"] == "text":
            start = {"type": "text", "text": ""}
            deltas = [("text", "text", word) for word in re.findall(r"\s*\S+|\s+", block["text"])]
            deltas += [("citations", "citation", each) for each in block.get("citations", ())]
        elif block["type"] == "thinking":
            start = block | {"thinking": "", "signature": ""}
            deltas = [(key, key, block[key]) for key in ("thinking", "signature")]
        elif "input" in block:
            start, written = block | {"input": {}}, json.dumps(block["input"])
            deltas = [("input_json", "partial_json", part) for part in (written[:5], written[5:])]
        yield {"type": "content_block_start", "index": index, "content_block": start}
        for kind, key, value in deltas:
            delta = {"type": f"{kind}_delta", key: value}
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}

    def respond(request):
        head = {"id": "msg_1", "type": "message", "role": "assistant", "model": request["model"]}
        usage = {"input_tokens": 3, "output_tokens": 5}
        if not request.get("stream"):
            return 200, {**head, "content": blocks, **stop, "usage": usage}
        opening = {
            **head,
            "content": [],
            "stop_reason": None,
            "usage": usage | {"output_tokens": 1},
        }
        return 200, iter(
            [
                {"type": "message_start", "message": opening},
                {"type": "ping"},
                *(event for each in enumerate(blocks) for event in events(*each)),
                {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 5}},
                {"type": "message_stop"},
            ]
        )

    return respond


def responding(*items, id="resp_1"):
    """Answers as OpenAI's Responses route would. A string is a message."""

    def message(text):
        part = {"type": "output_text", "text": text, "annotations": []}
        return {"id": "m", "type": "message", "role": "assistant", "content": [part]}

    def respond(request):
        output = [message(each) if isinstance(each, str) else dict(each) for each in items]
        for item in output:
            if "results" in item and "file_search_call.results" not in request.get("include", ()):
                item["results"] = None
        whole = {"id": id, "object": "response", "model": request["model"], "output": output}
        if not request.get("stream"):
            return 200, whole
        events = [{"type": "response.created", "response": whole | {"output": []}}]
        for item in output:
            texts = (part["text"] for part in item.get("content", ()))
            events += [{"type": "response.output_text.delta", "delta": text} for text in texts]
            events.append({"type": "response.output_item.done", "item": item})
        return 200, iter([*events, {"type": "response.completed", "response": whole}])

    return respond


def follow_the_passage(request):
    """Choose Porto, the false object of `helpers.firms`; without a context, the other."""
    question = request["messages"][-1]["content"]
    letter = "A" if ("A) Porto" in question) == ("Context" in question) else "B"
    return completion(f"The correct answer is {letter}")


class MockEndpoint(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.flags = ["--base-url", self.url, "--model", "mock"]
        self.respond = (
            follow_the_passage  # request -> status, body or events, and optionally headers
        )
        self.requests, self.paths, self.headers, self.keys = [], [], [], set()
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
            mock.headers.append(self.headers)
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
            if isinstance(event, dict) and "type" in event:
                self.wfile.write(f"event: {event['type']}\n".encode())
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
