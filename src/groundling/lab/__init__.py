"""What the commands do, as functions with typed results. torch is imported only when needed."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from groundling.engines.quiet import quieten
from groundling.files.columns import mapping as columns
from groundling.files.decoding import encoding
from groundling.lab.benches.api import BenchReport, ablations, bench, detector_names
from groundling.lab.checks.api import CheckedRow, CheckSummary, check
from groundling.lab.comparisons.api import compare
from groundling.lab.downloads import download
from groundling.lab.facts.api import FactSet, counterfactuals, load_facts, multihop, passages
from groundling.lab.facts.fact import Fact
from groundling.lab.facts.quiz.api import QuizReport, quiz, quiz_modes
from groundling.lab.fitting.api import FittedProbe, fit
from groundling.lab.labels.api import Sheet, calibrate, export_labels, import_labels
from groundling.lab.results import Report
from groundling.lab.traces.api import (
    Predictions,
    TraceSet,
    fit_trace_detector,
    plot_trace,
    predict_traces,
    trace,
    trace_prompt,
)
from groundling.lab.tuning.api import tune
from groundling.tracing.result import Trace

if TYPE_CHECKING:
    from groundling.lab.benches.detectors.base import Detector, SentenceDetector
    from groundling.lab.benches.texts import Text

__all__ = [
    "BenchReport", "CheckSummary", "CheckedRow", "Detector", "Fact", "FactSet", "FittedProbe",
    "Predictions", "QuizReport", "Report", "SentenceDetector", "Sheet", "Text", "Trace", "TraceSet",
    "ablations", "bench", "calibrate", "check", "columns", "compare", "counterfactuals",
    "detector_names", "download", "encoding", "export_labels", "fit", "fit_trace_detector",
    "import_labels", "load_facts", "multihop", "passages", "plot_trace", "predict_traces",
    "quieten", "quiz", "quiz_modes", "trace", "trace_prompt", "tune",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name in ("Detector", "SentenceDetector", "Text"):
        return getattr(import_module("groundling.lab.benches.detectors.base"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
