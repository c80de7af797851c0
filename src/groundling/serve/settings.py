"""Who may ask a server, and for how much. No torch, so that bad flags are refused at once."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from ipaddress import ip_address


@dataclass(frozen=True)
class Limits:
    body_bytes: int = 4 * 2**20
    prompt_tokens: int | None = None  # besides the model's window
    new_tokens: int = 1024
    choices: int = 8  # of one request
    candidates: int = 8  # for the guard best-of
    searches: int = 4  # for the guard retrieve
    traced_tokens: int = 64  # from the subject on; a trace's work grows with their square
    slots: int = 8  # answers that are written at once
    queue: int = 64  # answers that wait for a slot
    patience: float = 10.0  # seconds that an upstream's reply waits for its last verdict
    sample: float = 1.0  # the share of an upstream's conversations that are scored
    grace: float = 25.0  # seconds that a shutdown waits for the running requests


@dataclass(frozen=True)
class Access:
    host: str = "127.0.0.1"  # the address that it listens on
    key: str | None = field(default=None, repr=False)
    hosts: Sequence[str] = ()  # further names that it answers to
    origins: Sequence[str] = ()  # other sites whose pages may call it

    @property
    def is_local(self) -> bool:
        return is_loopback(self.host)


def is_loopback(host: str) -> bool:
    return host == "localhost" or (is_address(host) and ip_address(host).is_loopback)


def is_address(host: str) -> bool:
    try:
        ip_address(host)
    except ValueError:
        return False
    return True
