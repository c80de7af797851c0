"""What every way of scoring shares: a probe, any model and verifier, and the user's choices."""

import logging
from copy import copy
from functools import cache, partial

from groundling.conversation import Conversation
from groundling.engines.base import Engine
from groundling.engines.prefixes import Prefixes
from groundling.engines.tokenizer import EncodedPrompt
from groundling.errors import InputError, ProbeError
from groundling.json_values import Row
from groundling.probes.features.grounding import CONTRAST, HEAD
from groundling.probes.finding import PORTABLE, open_probe
from groundling.probes.table import Probe
from groundling.scoring.grounding import GroundingScorer
from groundling.scoring.risk import RiskScorer
from groundling.scoring.scorer import Scorer
from groundling.support.evidence import find_evidence
from groundling.support.judge import SupportJudge
from groundling.support.loading import VerifierLoader
from groundling.text.calls import HERMES
from groundling.text.words import Sources

logger = logging.getLogger(__name__)

METHODS = ("auto", HEAD, CONTRAST)


def require_method(name: str) -> None:
    if name not in METHODS:
        raise InputError(f"Unknown grounding {name!r}. Use one of: {', '.join(METHODS)}.")


@cache
def portable_probe() -> Probe:
    return open_probe(PORTABLE)


class Setup:
    """Without a model it scores by a server's log-probabilities and by the verifier."""

    def __init__(
        self,
        model: Engine | None,
        probe: Probe,
        threshold: float | None,
        grounding: str,
        verification: VerifierLoader | None = None,
        prefix_cache: float = 0,
    ) -> None:
        require_method(grounding)
        if model:
            model.require_layers(probe.layers)
        elif not probe.serves_any_model:
            raise InputError(
                "That probe reads a model's states. Name that model too, as the observer."
            )
        self._model, self._given, self.threshold = model, probe, threshold
        self.probe = probe.for_width(model.width) if model else probe
        self.needs_top_logprobs = probe.reads_top_logprobs
        if grounding == HEAD and not probe.grounding:
            raise ProbeError(self._no_head)
        self.method = probe.grounding if grounding == "auto" else grounding
        self.verification, self._noticed = verification, set[str]()
        self._prefix_cache = prefix_cache
        if model:
            self.prefixes = Prefixes(model, prefix_cache)

    @property
    def has_model(self) -> bool:
        return self._model is not None

    @property
    def model(self) -> Engine:
        if self._model is None:
            raise InputError("This needs a local model. Name one with --model.")
        return self._model

    @property
    def scoring(self) -> Row:
        """The verifier and the levels, as results record them."""
        verifier = self.verification.identity if self.verification else {"verifier": None}
        return verifier | {"threshold": self.threshold}

    def without_model(self) -> "Setup":
        """The same, for text whose states can't be read."""
        probe = self._given if self._given.serves_any_model else portable_probe()
        return Setup(None, probe, self.threshold, "auto", self.verification)

    def find_evidence(self, conversation: Conversation) -> Conversation:
        return find_evidence(
            conversation, self.verification.instructs if self.verification else None
        )

    def level(self, has_context: bool = False, foreign: bool = False) -> float:
        """The risk above which a sentence is flagged."""
        if self.threshold is not None:
            return self.threshold
        if has_context and self.verification and not self.verification.failure:
            return self.verification.calibration.threshold
        return self.probe.heads[self.probe.risk_head(has_context, foreign)].calibrated.threshold

    def at(self, threshold: float | None) -> "Setup":
        """The same, with this threshold if there is one."""
        setup = copy(self)
        setup.threshold = self.threshold if threshold is None else threshold
        return setup

    def apart(self, *, caches: bool = True) -> "Setup":
        """The same, with a prefix cache that no other user of the model shares, or with none."""
        setup = copy(self)
        if self._model:
            setup.prefixes = Prefixes(self._model, self._prefix_cache if caches else 0)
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

    def read_ahead(self, conversation: Conversation) -> None:
        if self.verification:
            self.verification.read_ahead(conversation)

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
        documents = conversation.documents
        sources = self.model.tokenizer.sources(prompt.ids, documents)
        if conversation.has_evidence and self.verification:
            self.verification.load_meanwhile()
        judge = partial(self.judge, conversation)
        rater = RiskScorer(self.probe, sources, foreign)
        grounder = self._grounder(sources, one_row) if documents and grounding else None
        rest = grounder, judge, not live, prompt.calls, conversation.sources
        return Scorer(rater, self.threshold, prompt.thinking, *rest)

    def scorer_without_states(self, conversation: Conversation, *, live: bool = True) -> Scorer:
        """For another writer's steps, which have log-probabilities at most."""
        replies = [m["content"] for m in conversation.messages if m["role"] == "assistant"]
        sources = Sources(conversation.documents, "\n".join(conversation.texts), replies)
        rater, judge = (
            RiskScorer(self.without_model().probe, sources),
            partial(self.judge, conversation),
        )
        return Scorer(
            rater, self.threshold, None, None, judge, not live, HERMES, conversation.sources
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
