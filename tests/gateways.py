"""A gateway in front of the mock upstream, and what its replies hold."""

from contextlib import contextmanager

import httpx2 as httpx
from serving import serving

from groundling import Monitor
from groundling.json_values import parsed, rows

CHAT = "/v1/chat/completions"


@contextmanager
def client_for(monitor, **options):
    with (
        serving(monitor, **options) as address,
        httpx.Client(base_url=address, timeout=60) as web,
    ):
        yield web


def gateway(endpoint, verifier="none", **options):
    return client_for(Monitor.load(upstream=endpoint.url, verifier=verifier), **options)


def sharing(other, **options):
    """A monitor without a model, with the verifier that another has loaded already."""
    monitor = Monitor.load(None, **options)
    monitor._setup.verification = other._setup.verification
    return monitor


def events(reply):
    data = [line[6:] for line in reply.text.split("\n") if line.startswith("data: ")]
    return [each if each == "[DONE]" else parsed(each.encode()) or {} for each in data]


def choices(reply):
    whole = events(reply) if "event-stream" in reply.headers["content-type"] else [reply.json()]
    return [c for each in whole if each != "[DONE]" for c in rows(each.get("choices"))]


def result(reply):
    return [each["groundling"] for each in choices(reply) if "groundling" in each][-1]


def content(reply):
    return "".join(
        (c.get("delta") or c.get("message", {})).get("content") or "" for c in choices(reply)
    )
