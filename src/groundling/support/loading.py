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
from groundling.engines.base import INT8
from groundling.errors import GroundlingError
from groundling.files.runs import digest
from groundling.probes.heads import Calibration, Joint
from groundling.support.heads import load_heads
from groundling.support.inlined import Instructs
from groundling.support.instructions import instructs_by
from groundling.support.judge import AbsentJudge, SupportJudge
from groundling.support.models.embedding import SentenceEncoder
from groundling.support.models.reader import gains_by_int8
from groundling.support.verifier import Verifier

logger = logging.getLogger(__name__)

NONE = "none"

Judge = SupportJudge | AbsentJudge


class VerifierLoader:
    """A verifier, loaded when a context first needs it. One that the user names is loaded now."""

    def __init__(
        self,
        name: str | None,
        device: str,
        calibration: Calibration | None = None,
        joint: Joint | None = None,
        int8: bool = False,
    ) -> None:
        """With `int8`, it reads in that type where that is faster."""
        self.name, self._device = name or defaults.VERIFIER, device
        self._calibration, self._joint = calibration, joint
        self._int8, self._loader = (
            int8 and gains_by_int8(device),
            threading.Thread(target=self.load),
        )
        self._verifier = Verifier(name, device, load_heads(), self._int8) if name else None
        self._lock, self._encoder_lock = threading.Lock(), threading.Lock()
        self.failure: str | None = None  # why it couldn't be loaded

    def __reduce__(self) -> tuple[Any, ...]:
        """Ray's actors load their own."""
        name = None if self.name == defaults.VERIFIER else self.name
        return VerifierLoader, (name, "auto", self._calibration, self._joint, self._int8)

    @property
    def calibration(self) -> Calibration:
        return self._calibration or load_heads().calibration

    @property
    def settings(self) -> list[str]:
        """What its results depend on."""
        parts = asdict(self.calibration), self._joint and asdict(self._joint), load_heads().training
        settings = [self.name, digest(parts)[:16]]
        return [*settings, INT8] if self._int8 else settings

    def judge(self, conversation: Conversation, threshold: float | None) -> Judge | None:
        """The judge of an answer in this conversation; None if there is no evidence."""
        if not conversation.has_evidence:
            return None
        if not (verifier := self.load()):
            return AbsentJudge(NO_VERIFIER, self.calibration)
        if verifier.is_foreign(conversation.documents):
            return AbsentJudge(LANGUAGE, self.calibration)
        return SupportJudge(verifier, conversation, self.calibration, threshold, self._joint)

    def instructs(self, sentence: str) -> float:
        """The log-odds that a sentence is an instruction. Without the encoder, none is."""
        with self._encoder_lock:
            instructs = self._instructs
        return instructs(sentence) if instructs else -math.inf

    @cached_property
    def _instructs(self) -> Instructs | None:
        """It needs only the small encoder, so instructions alone never load the verifier."""
        try:
            verifier = self._verifier
            return instructs_by(
                verifier.encoder if verifier else SentenceEncoder(defaults.ENCODER, self._device)
            )
        except GroundlingError:
            return None

    def load_meanwhile(self) -> None:
        with suppress(RuntimeError):  # it has been started before
            self._loader.start()

    def load(self) -> Verifier | None:
        with self._lock:
            try:
                if not (self._verifier or self.failure):
                    self._verifier = Verifier(self.name, self._device, load_heads(), self._int8)
            except GroundlingError as error:
                self.failure = str(error)
                logger.warning("The verifier didn't load, so answers go unchecked. %s", error)
        return self._verifier
