"""`fit --upstream`: calibrate the portable head for a server's model, on questions that we know."""

import logging
import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path

import numpy as np
import torch

from groundling.defaults import UPSTREAM_KEY
from groundling.engines.readings import Readings, Step
from groundling.errors import InputError
from groundling.files.runs import Progress, folder_beside, open_run
from groundling.lab.data.pararel import FIT_RELATIONS, FactQuestion, load_questions
from groundling.lab.fitting.datasets.agreement import load_prompts
from groundling.lab.fitting.datasets.examples import Example, Labelled
from groundling.lab.fitting.datasets.labelling import in_batches
from groundling.lab.fitting.datasets.questions import fully_labelled, marked, mixed
from groundling.lab.fitting.train import levels
from groundling.lab.fitting.train.traffic import Traffic
from groundling.lab.stats import has_both
from groundling.probes.file import save_probe
from groundling.probes.finding import PORTABLE, open_probe
from groundling.probes.table import AS_OBSERVER, LANGUAGES, RISK, Probe
from groundling.protocols.dialects import Delta
from groundling.text.reasoning import without_reasoning
from groundling.text.sentences import sentence_spans
from groundling.text.words import STOPS
from groundling.writers.server.endpoint import Endpoint, EndpointReply, Flags
from groundling.writers.server.steps import ReplySteps

logger = logging.getLogger(__name__)

QUESTIONS = 400
_MAX_TOKENS, _AT_ONCE, _BATCH = 48, 4, 16
_FLAGS = Flags("--upstream", "--writer", UPSTREAM_KEY)


@dataclass(frozen=True)
class UpstreamSettings:
    url: str
    writer: str
    out: Path
    questions: int
    prompts: Path | None
    seed: int
    false_alarm_rate: float


def fit_upstream(settings: UpstreamSettings, progress: Progress) -> Probe:
    """Ask the questions, save the probe to `settings.out`, and return it."""
    questions = _questions(settings)
    with (
        closing(
            Endpoint(
                settings.url,
                settings.writer,
                _AT_ONCE,
                thinking=False,
                odds=True,
                flags=_FLAGS,
                logprobs=True,
            )
        ) as endpoint,
        open_run(
            folder_beside(settings.out),
            "fit --upstream",
            {"upstream": endpoint.base_url, "writer": settings.writer},
        ) as run,
    ):
        logger.info(
            "This takes %d requests to %s, for up to %d tokens each. Earlier replies are reused.",
            *(len(questions), endpoint.base_url, _MAX_TOKENS),
        )
        answered = _ask(endpoint, questions, run.shard("replies"), progress)
    probe = _calibrated(fully_labelled(marked(answered)), settings)
    save_probe(probe, settings.out)
    return probe


def _questions(settings: UpstreamSettings) -> list[FactQuestion]:
    own = load_prompts(settings.prompts) if settings.prompts else []
    if unknown := next((each for each in own if not each.answers), None):
        raise InputError(
            f"With --upstream, each of --prompts needs a `truth`. {unknown.question!r} has none."
        )
    public = mixed(load_questions(FIT_RELATIONS), settings.seed) if settings.questions else []
    return [*own, *public[: settings.questions]]


def _ask(
    endpoint: Endpoint, questions: list[FactQuestion], journal: Path, progress: Progress
) -> list[Labelled]:
    """Return the first sentence of each reply. A server that can't serve costs one batch."""
    answered: list[Labelled] = []
    for number, batch in enumerate(in_batches(questions, _BATCH)):
        progress("questions", number * _BATCH, len(questions))
        requests = [(repr(q.question), [{"role": "user", "content": q.question}]) for q in batch]
        replies = endpoint.reply(requests, _MAX_TOKENS, journal)
        answered += filter(None, map(_first_sentence, batch, replies))
        if not answered:
            raise InputError(
                f"{endpoint.model} gave no answer with log-probabilities, so there is nothing to "
                "fit a probe on. Use a server that gives them, or name an observer with --model "
                "when you ask or check."
            )
    progress("questions", len(questions), len(questions))
    return answered


def _first_sentence(question: FactQuestion, reply: EndpointReply | InputError) -> Labelled | None:
    """Return None if the reply has no whole sentence, or a word of it has no probability."""
    if isinstance(reply, InputError):
        return None
    text = without_reasoning(reply.text)
    spans, steps = sentence_spans(text), ReplySteps().push(Delta(0, text, reply.logprobs))
    if not spans or (len(spans) == 1 and len(reply.logprobs) >= _MAX_TOKENS and not _ends(text)):
        return None
    starts = accumulate((len(step.text) for step in steps), initial=0)
    steps = [step for step, start in zip(steps, starts, strict=False) if start < spans[0][1]]
    if any(not step.seen and any(map(str.isalnum, step.text)) for step in steps):
        return None
    pieces = [step.text for step in steps]
    asked = question.source, question.relation, question.question, ""
    return Example(*asked, "".join(pieces), pieces, [*question.answers], False), _readings(steps)


def _ends(text: str) -> bool:
    return text.rstrip()[-1] in STOPS


def _readings(steps: Sequence[Step]) -> Readings:
    """There are no states, and the entropy is that of the likeliest tokens."""
    top = [step.top_logprobs or [(step.text, 0.0)] for step in steps]
    entropies = (-sum(math.exp(log_p) * log_p for _, log_p in each) for each in top)
    uncertainty = torch.tensor([*zip((step.surprisal for step in steps), entropies, strict=True)])
    return Readings([-1] * len(steps), torch.zeros(len(steps) + 1, 0, 0), uncertainty, top)


def _calibrated(labelled: Sequence[Labelled], settings: UpstreamSettings) -> Probe:
    wrong = np.array([example.wrong for example, _ in labelled], dtype=bool)
    if not has_both(wrong, levels.MIN_PER_CLASS):
        raise InputError(
            f"{settings.writer} gave {(~wrong).sum()} right and {wrong.sum()} wrong answers, where "
            f"at least {levels.MIN_PER_CLASS} of each are needed. Raise --questions; the replies "
            "so far are kept."
        )
    start, traffic = open_probe(PORTABLE), Traffic.of(None, labelled)
    scores = traffic.scores(start.head.network).double().numpy()
    languages = levels.shown_languages(traffic, scores)
    name, rate = f"{len(labelled)} answers of {settings.writer}", settings.false_alarm_rate
    shown = np.isin(traffic.languages, languages)
    calibration = levels.calibration_for(traffic, scores, shown, start.calibration, name, rate)
    observer = start.heads[AS_OBSERVER]
    sets = levels.figures_by_source(traffic, scores, scores, np.zeros(len(wrong), int), calibration)
    return replace(
        start,
        heads={
            RISK: replace(start.head, calibration=calibration),
            AS_OBSERVER: replace(observer, calibration=replace(observer.calibrated, name=name)),
        },
        model=replace(start.model, name=settings.writer),
        training={"head": "linear", "seed": settings.seed, "examples": {"questions": len(wrong)}},
        validation={"sets": sets, LANGUAGES: languages},
    )
