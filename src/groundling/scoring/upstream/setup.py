"""An upstream, and all that there is to score its answers with."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from groundling.conversation import Context, Conversation, as_documents, converse
from groundling.json_values import Row
from groundling.probes.finding import PORTABLE, open_probe
from groundling.probes.table import Probe
from groundling.scoring.setup import Setup
from groundling.support.inlined import Inlined, find_documents
from groundling.support.instructions import instructs_by
from groundling.support.loading import VerifierLoader
from groundling.writers.server.client import Upstream

_THREADS = 4  # of each pool, so that one long piece of work holds up no other


class Asked(NamedTuple):
    """What the writer was given."""

    conversation: Conversation
    context: Context  # as it was named, or else found
    inlined: Sequence[Inlined] = ()  # where it was found


@dataclass(frozen=True)
class UpstreamSetup:
    upstream: Upstream
    verification: VerifierLoader | None
    observer: Setup | None = None  # a local model that reads each answer
    threshold: float | None = None
    probe: Probe = field(default_factory=lambda: open_probe(PORTABLE))
    # Work without a model never waits behind work with one.
    light: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(_THREADS))
    heavy: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(_THREADS))

    def at(self, threshold: float | None) -> "UpstreamSetup":
        if threshold is None:
            return self
        return replace(
            self, threshold=threshold, observer=self.observer and self.observer.at(threshold)
        )

    def asked(self, messages: list[Row], context: Context = None) -> Asked:
        if as_documents(context):
            return Asked(converse(messages, context), context)
        instructs = self._instructs if self.verification else None
        found = find_documents(messages := converse(messages).messages, instructs)
        texts = [messages[number]["content"][start:end] for number, start, end in found]
        return Asked(converse(messages, texts), texts, found)

    def _instructs(self, sentence: str) -> bool:
        """The verifier is loaded only once a prompt is long enough to hold a document."""
        verifier = self.verification.load() if self.verification else None
        return not verifier or instructs_by(verifier.encoder)(sentence)

    def level(self, has_context: bool = False) -> float:
        if self.threshold is not None:
            return self.threshold
        if has_context and self.verification and not self.verification.has_failed:
            return self.verification.calibration.threshold
        return self.probe.calibration.threshold
