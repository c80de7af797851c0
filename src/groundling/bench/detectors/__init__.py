"""The detectors, by name. A new one is a `Detector` in a file of its own, and a line here."""

import logging
from collections import Counter
from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING

from groundling.errors import InputError, ModelError, ProbeError

if TYPE_CHECKING:
    from groundling.bench.detectors.base import Detector
    from groundling.bench.harness import Workshop

logger = logging.getLogger(__name__)

_PREDICTIVE = ["pp-max", "pp-min", "pp-mean", "pe-max", "pe-min", "pe-mean"]
# Each is imported when it is used, as some need the `lab` extra.
DETECTORS = {
    "probe": "probe.OurProbe",
    "mind-paper": "mind.Mind",
    "mind-code": "mind.Mind",
    **dict.fromkeys(_PREDICTIVE, "predictive.Predictive"),
    "rauq": "rauq.Rauq",
    "saplma": "saplma.Saplma",
    "lookback": "lookback.Lookback",
    "eubhd": "eubhd.Eubhd",
    "entailment": "entailment.ContextEntailment",
    "selfcheck-ngram": "selfcheck_ngram.SelfCheckNgram",
    "selfcheck-ngram-mean": "selfcheck_ngram.SelfCheckNgram",
    "selfcheck-bertscore": "selfcheck_bertscore.SelfCheckBertScore",
    "selfcheck-qa": "selfcheck_qa.SelfCheckQa",
    "selfcheck-nli": "selfcheck_nli.SelfCheckNli",
    "semantic-entropy": "semantic_entropy.SemanticEntropy",
    "semantic-entropy-discrete": "semantic_entropy.SemanticEntropy",
    "judge": "judge.Judge",
    "length": "controls.Length",
    "text": "controls.TextAlone",
    "own-labels": "controls.OwnLabels",
}
CONTROLS = ["length", "text", "own-labels"]
LEARNERS = ["lookback", "text", "own-labels"]
_CHEAP = ["probe", *_PREDICTIVE, "rauq", "lookback"]
_ON_REQUEST = ["mind-paper", "mind-code", "judge", "semantic-entropy-discrete", *CONTROLS]
GROUPS = {"cheap": _CHEAP, "all": [name for name in DETECTORS if name not in _ON_REQUEST]}
_WITHOUT_ARGUMENT = [*_PREDICTIVE, "rauq", "saplma", "selfcheck-ngram", "selfcheck-ngram-mean"]

Choice = tuple[str, str | None, bool]  # a name, its argument, and whether the user named it


def parse_detectors(given: Sequence[str]) -> list[Choice]:
    """Each is `NAME`, `NAME=ARGUMENT` or a group. They come back in the order of the table."""
    named, implied = [], []
    for name, _, argument in (each.partition("=") for each in given):
        if name not in (*DETECTORS, *GROUPS):
            known = ", ".join([*GROUPS, *DETECTORS])
            raise InputError(f"Unknown detector {name!r}. Use one of: {known}.")
        if argument and name in (*GROUPS, *_WITHOUT_ARGUMENT, "length"):
            raise InputError(f"{name} takes no argument. Use --detector {name}.")
        implied += GROUPS.get(name, [])
        named += [(name, argument or None, True)] * (name in DETECTORS)
    # To name one of a group with an argument changes it; but a second probe is a rival.
    changed = {name for name, argument, _ in named if name != "probe" or not argument}
    choices = [(name, None, False) for name in implied if name not in changed] + named
    return sorted(dict.fromkeys(choices), key=lambda choice: list(DETECTORS).index(choice[0]))


def build_detectors(shop: "Workshop", choices: Sequence[Choice]) -> "list[Detector]":
    """One of a group that this model can't serve is left out, with a notice."""
    detectors, counts = [], Counter(name for name, _, _ in choices)
    for name, argument, named in choices:
        try:
            detector = _build(shop, name, argument)
        except (ModelError, ProbeError) as error:
            if named or (name == "probe" and shop.options.probe):
                raise
            logger.warning("%s is left out. %s", name, error)
            continue
        if argument and counts[name] > 1:
            detector.name = f"{name}={argument}"
        detectors.append(detector)
    return detectors


def _build(shop: "Workshop", name: str, argument: str | None) -> "Detector":
    module, kind = DETECTORS[name].split(".")
    detector = getattr(import_module(f"{__name__}.{module}"), kind)(shop, name, argument)
    if name in LEARNERS and argument:
        from groundling.bench.detectors.taught import Taught

        return Taught(detector)
    return detector
