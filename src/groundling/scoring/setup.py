"""What every way of scoring shares: the model, its probe, and the user's choices."""

import logging
from copy import copy
from functools import partial

from groundling.conversation import Conversation
from groundling.engines.base import Engine
from groundling.engines.prefixes import Prefixes
from groundling.engines.tokenizer import EncodedPrompt
from groundling.errors import InputError, ProbeError
from groundling.probes.features.grounding import CONTRAST, HEAD
from groundling.probes.table import Probe
from groundling.scoring.grounding import GroundingScorer
from groundling.scoring.risk import RiskScorer
from groundling.scoring.scorer import Scorer
from groundling.support.judge import SupportJudge
from groundling.support.loading import VerifierLoader
from groundling.text.words import Sources

logger = logging.getLogger(__name__)

METHODS = ("auto", HEAD, CONTRAST)
_UNNAMED = (
    "A prompt seems to hold documents, but no context is named, so its answer is scored as if from "
    "memory. Give the same documents as the context; they won't be added twice."
)


def require_method(name: str) -> None:
    if name not in METHODS:
        raise InputError(f"Unknown grounding {name!r}. Use one of: {', '.join(METHODS)}.")


class Setup:
    def __init__(
        self,
        model: Engine,
        probe: Probe,
        threshold: float | None,
        grounding: str,
        verification: VerifierLoader | None = None,
        prefix_cache: float = 0,
    ) -> None:
        require_method(grounding)
        model.require_layers(probe.layers)
        self.model, self.probe, self.threshold = model, probe, threshold
        self.needs_top_logprobs = probe.reads_top_logprobs
        if grounding == HEAD and not probe.grounding:
            raise ProbeError(self._no_head)
        self.method = probe.grounding if grounding == "auto" else grounding
        self.verification, self._noticed = verification, set[str]()
        self.prefixes = Prefixes(model, prefix_cache)

    def level(self, has_context: bool = False, foreign: bool = False) -> float:
        """The risk above which a sentence is flagged."""
        if self.threshold is not None:
            return self.threshold
        if has_context and self.verification and not self.verification.has_failed:
            return self.verification.calibration.threshold
        return self.probe.heads[self.probe.risk_head(has_context, foreign)].calibrated.threshold

    def at(self, threshold: float | None) -> "Setup":
        """The same, with this threshold if there is one."""
        setup = copy(self)
        setup.threshold = self.threshold if threshold is None else threshold
        return setup

    def apart(self, megabytes: float) -> "Setup":
        """The same, with a prefix cache that no other user of the model shares."""
        setup = copy(self)
        setup.prefixes = Prefixes(self.model, megabytes)
        return setup

    def without_context(
        self, conversation: Conversation, always: bool = False
    ) -> EncodedPrompt | None:
        """The prompt without its documents, where the contrast needs it."""
        if not (always or self.method == CONTRAST) or not conversation.documents:
            return None
        return self.model.tokenizer.encode_prompt(conversation.keeping([]))

    def judge(self, conversation: Conversation) -> SupportJudge | None:
        return self.verification.judge(conversation, self.threshold) if self.verification else None

    def scorer(
        self,
        prompt: EncodedPrompt,
        conversation: Conversation,
        *,
        one_row: bool = False,
        foreign: bool = False,
        grounding: bool = True,
        live: bool = True,
    ) -> Scorer:
        """With `one_row` there is no room for the contrast, so the head serves if there is one.

        `foreign` says that another model is known to have written the answer. Unless it is
        `live`, sentences get their support only at the end, which is quicker.
        """
        if conversation.hides_documents:
            self._notice(_UNNAMED)
        documents = conversation.documents
        sources = self.model.tokenizer.sources(prompt.ids, documents)
        if documents and self.verification:
            self.verification.load_meanwhile()
        judge = partial(self.judge, conversation)
        rater = RiskScorer(self.probe, sources, foreign)
        grounder = self._grounder(sources, one_row) if documents and grounding else None
        return Scorer(
            rater, self.threshold, prompt.thinking, grounder, judge, not live, prompt.calls
        )

    def _grounder(self, sources: Sources, one_row: bool) -> GroundingScorer | None:
        method = self.method
        if one_row:
            method = HEAD if self.probe.grounding else None
        if method:
            return GroundingScorer(self.probe, method, sources)
        self._notice(self._no_head)
        return None

    def _notice(self, message: str) -> None:
        if message not in self._noticed:
            self._noticed.add(message)
            logger.warning(message)

    @property
    def _no_head(self) -> str:
        cure = (
            "`fit` makes one that has." if self.probe.is_portable else "`fit --risk-from` adds one."
        )
        reason = self.probe.training.get("no_grounding") or cure
        return (
            f"This probe has no grounding head. {reason} "
            "`ask` and `check` can do without, at the price of a second row: --grounding contrast."
        )
