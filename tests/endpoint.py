"""A mock of an OpenAI-compatible server, for faults that a real one won't show on request."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def completion(text):
    return 200, {"choices": [{"message": {"role": "assistant", "content": text}}]}


def failure(status, message, headers=None):
    return status, {"error": {"message": message}}, headers or {}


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
        self.respond = follow_the_passage  # request -> status, body and optionally headers
        self.requests, self.keys = [], set()
        self.lock, self.active, self.most_active = threading.Lock(), 0, 0


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        mock = self.server
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with mock.lock:
            mock.requests.append(request)
            mock.keys.add(self.headers["Authorization"])
            mock.active += 1
            mock.most_active = max(mock.most_active, mock.active)
        status, body, *headers = mock.respond(request)
        with mock.lock:
            mock.active -= 1
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", **dict(*headers)}.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
