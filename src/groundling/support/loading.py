"""Which verifier is wanted, and its loading."""

import logging
import math
import threading
from contextlib import suppress
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

from groundling import defaults
from groundling.answer import LANGUAGE, NO_VERIFIER
from groundling.conversation import Conversation
from groundling.errors import GroundlingError
from groundling.files.runs import digest
from groundling.json_values import Row
from groundling.probes.heads import Calibration, Joint
from groundling.support.adapter import adapter_for, named_model
from groundling.support.calibration import is_for, verifier_calibration
from groundling.support.claims import Claim
from groundling.support.index import EvidenceIndex, EvidenceSource
from groundling.support.inlined import Instructs
from groundling.support.instructions import instructs_by
from groundling.support.judge import SupportJudge
from groundling.support.language import Language
from groundling.support.models.embedding import SentenceEncoder
from groundling.support.models.entailment import require_entailment_model
from groundling.support.verifier import ClaimQuery, Verifier

logger = logging.getLogger(__name__)

NONE = "none"
_SAMPLE = "It is 2 km away."


def require_verifier(name: str) -> None:
    """Refuse a name or a file that can't serve, without loading its weights."""
    adapter_for(name)
    if named_model(name):
        require_entailment_model(name)


class VerifierLoader:
    """A verifier, and the fast one for other languages. Each is loaded when it is first needed.

    A named model is loaded now.
    """

    def __init__(
        self,
        name: str | None,
        device: str,
        calibration: Calibration | None = None,
        joint: Joint | None = None,
    ) -> None:
        """A `calibration` from the user's labels is used only if it was made for this verifier."""
        self.name, self._device = name or defaults.VERIFIER, device
        self._adapter, self._joint = adapter_for(self.name), joint
        self._calibration = calibration if calibration and self._fits(calibration) else None
        self._verifiers = {self.name: self._loaded(self.name)} if named_model(self.name) else {}
        self._knows = self._language_known()
        self._loader = threading.Thread(target=self.load)
        self._lock, self._encoder_lock = threading.Lock(), threading.Lock()
        self.failures: dict[str, str] = {}  # why each one that was needed didn't load

    def __reduce__(self) -> tuple[Any, ...]:
        """Ray's actors load their own."""
        return VerifierLoader, (self.name, "auto", self._calibration, self._joint)

    def _language_known(self) -> Language:
        """A named model that is multilingual is taken at its word, for any language."""
        if named := self._verifiers.get(self.name):
            return Language.UNKNOWN if named.is_multilingual else Language.ENGLISH
        return Language.OTHER if self._adapter.is_multilingual else Language.ENGLISH

    def _fits(self, calibration: Calibration) -> bool:
        if is_for(calibration.name, self._own_calibration):
            return True
        logger.warning(
            "The probe's calibration on %s was made for another verifier, and no longer applies. "
            "Score your log with `check` again, label it, and run `calibrate`.",
            calibration.name,
        )
        return False

    @property
    def failure(self) -> str | None:
        """Why the chosen verifier couldn't be loaded."""
        return self.failures.get(self.name)

    @cached_property
    def _own_calibration(self) -> Calibration:
        return verifier_calibration(self.name)

    @property
    def calibration(self) -> Calibration:
        return self._calibration or self._own_calibration

    @cached_property
    def identity(self) -> Row:
        """What must be the same, for two verifiers' flags to be comparable."""
        levels = digest([asdict(self.calibration)])[:8]
        weights = digest([self._adapter.checksum, adapter_for(defaults.FAST).checksum])[:8]
        return {"verifier": f"{Path(self.name).name} ({weights})", "calibration": levels}

    @property
    def settings(self) -> list[str]:
        """What its results depend on."""
        parts = (
            asdict(self.calibration),
            self._joint and asdict(self._joint),
            self._adapter.checksum,
            adapter_for(defaults.FAST).checksum,
        )
        return [self.name, digest(parts)[:16]]

    def judge(self, conversation: Conversation, threshold: float | None) -> SupportJudge | None:
        """The judge of an answer in this conversation; None if there is no evidence."""
        if not conversation.has_evidence:
            return None
        return SupportJudge(self._for, conversation, self.calibration, threshold, self._joint)

    def _for(self, language: Language) -> Verifier | str:
        if language <= self._knows:
            return self.load() or NO_VERIFIER
        if language == Language.OTHER:
            return self.load(defaults.FAST) or NO_VERIFIER
        return LANGUAGE

    def read_ahead(self, conversation: Conversation) -> None:
        """Read the evidence before there is an answer to hold against it."""
        if judge := self.judge(conversation, None):
            judge.read_ahead()

    def instructs(self, sentence: str) -> float:
        """The log-odds that a sentence is an instruction. Without the encoder, none is."""
        with self._encoder_lock:
            instructs = self._instructs
        return instructs(sentence) if instructs else -math.inf

    @cached_property
    def _instructs(self) -> Instructs | None:
        """It needs only the small encoder, so instructions alone never load the verifier."""
        try:
            return instructs_by(SentenceEncoder(defaults.ENCODER, self._device))
        except GroundlingError:
            return None

    def load_all(self) -> None:
        """Load what an English request needs, so that none waits for it."""
        if verifier := self.load():
            index = EvidenceIndex([EvidenceSource(0, _SAMPLE)])
            verifier.examine([ClaimQuery(Claim(_SAMPLE, "", ""), index)])
        self.instructs(_SAMPLE)

    def load_meanwhile(self) -> None:
        with suppress(RuntimeError):  # it has been started before
            self._loader.start()

    def load(self, name: str | None = None) -> Verifier | None:
        """Return the chosen verifier, or that with this name. One that is loaded waits for none."""
        if (name := name or self.name) in self._verifiers:
            return self._verifiers[name]
        with self._lock:
            try:
                if not (name in self._verifiers or name in self.failures):
                    self._verifiers[name] = self._loaded(name)
            except GroundlingError as error:
                self.failures[name] = str(error)
                logger.warning("The verifier didn't load, so answers go unchecked. %s", error)
        return self._verifiers.get(name)

    def _loaded(self, name: str) -> Verifier:
        adapter = self._adapter if name == self.name else adapter_for(name)
        return Verifier.load(adapter, self._device, named_model(name))
