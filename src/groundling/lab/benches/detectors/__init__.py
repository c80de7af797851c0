"""The detectors, by name. A new one is a `Detector` in a file of its own, and a line here."""

import logging
from collections import Counter
from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from groundling.errors import InputError, ModelError, ProbeError
from groundling.lab.benches.detectors.outside import Given, attach_outside, find_outside, installed

if TYPE_CHECKING:
    from groundling.lab.benches.detectors.base import Detector
    from groundling.lab.benches.harness import Harness

logger = logging.getLogger(__name__)

_PREDICTIVE = ["pp-max", "pp-min", "pp-mean", "pe-max", "pe-min", "pe-mean"]
# Each is imported when it is used, as some need the `lab` extra.
DETECTORS = {
    "probe": "probe.OurProbe",
    "support": "support.OurSupport",
    "verifier": "support.VerifierAlone",
    "support-states": "support.StatesAlone",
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
    "new-words": "controls.NewWords",
    "text": "controls.TextAlone",
    "own-labels": "controls.OwnLabels",
}
CONTROLS = ["length", "new-words", "text", "own-labels"]
LEARNERS = ["lookback", "text", "own-labels"]
_CHEAP = ["probe", *_PREDICTIVE, "rauq", "lookback"]
_ON_REQUEST = ["mind-paper", "mind-code", "judge", "semantic-entropy-discrete", *CONTROLS]
_ON_REQUEST += ["support", "verifier", "support-states"]  # `all` keeps to the models that it had
GROUPS = {"cheap": _CHEAP, "all": [name for name in DETECTORS if name not in _ON_REQUEST]}
_WITHOUT_ARGUMENT = [*_PREDICTIVE, "rauq", "saplma", "selfcheck-ngram", "selfcheck-ngram-mean"]


class DetectorChoice(NamedTuple):
    name: str
    argument: str | None = None
    named: bool = True  # by the user, and not through a group
    outside: "Detector | None" = None


def parse_detectors(given: Sequence[Given]) -> list[DetectorChoice]:
    """Parse choices given as `NAME`, `NAME=ARGUMENT`, a group, or an external detector.

    Built-in detectors are returned in the order of `DETECTORS`, followed by the external ones.
    """
    named, implied, outside = [], [], []
    for each in given:
        name, _, argument = each.partition("=") if isinstance(each, str) else ("", "", "")
        if name not in (*DETECTORS, *GROUPS):
            outside.append(_outside(name or each, argument))
            continue
        if argument and name in (*GROUPS, *_WITHOUT_ARGUMENT, "length", "new-words"):
            raise InputError(f"{name} takes no argument. Use --detector {name}.")
        implied += GROUPS.get(name, [])
        if name in DETECTORS:
            named.append(DetectorChoice(name, argument or None))
    # To name one of a group with an argument changes it; but a second probe is a rival.
    changed = {each.name for each in named if each.name != "probe" or not each.argument}
    choices = [DetectorChoice(name, None, False) for name in implied if name not in changed]
    for (name, _), count in Counter(each[:2] for each in outside).items():
        if count > 1 or name in (*DETECTORS, *GROUPS):
            raise InputError(f"Two detectors are called {name}. Give yours another `name`.")
    table = list(DETECTORS)
    return sorted(dict.fromkeys(choices + named), key=lambda c: table.index(c.name)) + outside


def _outside(given: Given, argument: str) -> DetectorChoice:
    if not (found := find_outside(given)):
        known = ", ".join([*GROUPS, *DETECTORS, *installed()])
        raise InputError(
            f"Unknown detector {given!r}. Use package.module:Name, or one of: {known}."
        )
    return DetectorChoice(found.name, argument or None, True, found)


def build_detectors(harness: "Harness", choices: Sequence[DetectorChoice]) -> "list[Detector]":
    """Build the detectors. A group's member that can't run on this model is skipped and logged."""
    detectors, counts = [], Counter(each.name for each in choices)
    for name, argument, named, outside in choices:
        try:
            if outside:
                detector = attach_outside(outside, harness, argument)
            else:
                detector = _build(harness, name, argument)
        except (ModelError, ProbeError) as error:
            if named or (name == "probe" and harness.options.probe):
                raise
            logger.warning("%s is left out. %s", name, error)
            continue
        if argument and counts[name] > 1:
            detector.name = f"{name}={argument}"
        detectors.append(detector)
    return detectors


def _build(harness: "Harness", name: str, argument: str | None) -> "Detector":
    module, kind = DETECTORS[name].split(".")
    detector = getattr(import_module(f"{__name__}.{module}"), kind)(harness, name, argument)
    if name in LEARNERS and argument:
        from groundling.lab.benches.detectors.supervised import SupervisedDetector

        return SupervisedDetector(detector)
    return detector
