"""Which verifier is wanted, and its loading."""

import logging
import math
import threading
from contextlib import suppress
from dataclasses import asdict
from functools import cached_property
from typing import Any

from groundling import defaults
from groundling.answer import LANGUAGE, NO_VERIFIER
from groundling.conversation import Conversation
from groundling.errors import GroundlingError
from groundling.files.runs import digest
from groundling.probes.heads import Calibration, Joint
from groundling.support.adapter import named_model, shipped_adapter
from groundling.support.calibration import is_for, verifier_calibration
from groundling.support.inlined import Instructs
from groundling.support.instructions import instructs_by
from groundling.support.judge import AbsentJudge, SupportJudge
from groundling.support.models.embedding import SentenceEncoder
from groundling.support.verifier import Verifier

logger = logging.getLogger(__name__)

NONE = "none"

Judge = SupportJudge | AbsentJudge


class VerifierLoader:
    """A verifier, loaded when a context first needs it. A named model is loaded now."""

    def __init__(
        self,
        name: str | None,
        device: str,
        calibration: Calibration | None = None,
        joint: Joint | None = None,
    ) -> None:
        """A `calibration` from the user's labels is used only if it was made for this verifier."""
        self.name, self._device = name or defaults.VERIFIER, device
        self._adapter, self._joint = shipped_adapter(self.name), joint
        self._calibration = calibration if calibration and self._fits(calibration) else None
        self._verifier = self._loaded() if named_model(name) else None
        self._loader = threading.Thread(target=self.load)
        self._lock, self._encoder_lock = threading.Lock(), threading.Lock()
        self.failure: str | None = None  # why it couldn't be loaded

    def __reduce__(self) -> tuple[Any, ...]:
        """Ray's actors load their own."""
        return VerifierLoader, (self.name, "auto", self._calibration, self._joint)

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
    def _own_calibration(self) -> Calibration:
        return verifier_calibration(self.name)

    @property
    def calibration(self) -> Calibration:
        return self._calibration or self._own_calibration

    @property
    def settings(self) -> list[str]:
        """What its results depend on."""
        parts = (
            asdict(self.calibration),
            self._joint and asdict(self._joint),
            self._adapter.checksum,
        )
        return [self.name, digest(parts)[:16]]

    def judge(self, conversation: Conversation, threshold: float | None) -> Judge | None:
        """The judge of an answer in this conversation; None if there is no evidence."""
        if not conversation.has_evidence:
            return None
        if not (verifier := self.load()):
            return AbsentJudge(NO_VERIFIER, self.calibration)
        if verifier.is_foreign(conversation.documents):
            return AbsentJudge(LANGUAGE, self.calibration)
        return SupportJudge(verifier, conversation, self.calibration, threshold, self._joint)

    def read_ahead(self, conversation: Conversation) -> None:
        """Read the evidence before there is an answer to hold against it."""
        if isinstance(judge := self.judge(conversation, None), SupportJudge):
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

    def load_meanwhile(self) -> None:
        with suppress(RuntimeError):  # it has been started before
            self._loader.start()

    def load(self) -> Verifier | None:
        with self._lock:
            try:
                if not (self._verifier or self.failure):
                    self._verifier = self._loaded()
            except GroundlingError as error:
                self.failure = str(error)
                logger.warning("The verifier didn't load, so answers go unchecked. %s", error)
        return self._verifier

    def _loaded(self) -> Verifier:
        return Verifier(self._adapter, self._device, named_model(self.name))
