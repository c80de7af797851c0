"""A set's mean effects by bucket, grounded beside ungrounded. Importing this needs `lab`."""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import fmean, stdev

from groundling.errors import missing_extra
from groundling.json_values import Row
from groundling.lab.stats import Z
from groundling.lab.traces.records import CLASSES, Traced, TraceOutcome
from groundling.tracing.result import FEATURES

try:
    from scipy.stats import ttest_ind_from_stats
except ImportError:
    raise missing_extra("SciPy", "lab") from None

SIGNIFICANCE = 0.01
_NO_SPREAD = 1e-6  # effects that are constant by construction differ this much by rounding


def summarise(results: Sequence[Traced]) -> Row:
    """Return each class's mean effects. Traces with no defined effect are only counted."""
    counts = Counter(result.outcome for result in results)
    traced = [(result.outcome, result.trace) for result in results if result.trace]
    rows = {
        side: [trace.features() for outcome, trace in traced if outcome is side and trace.defined]
        for side in CLASSES
    }
    effects = {}
    for name in FEATURES:
        values = {side: [v for row in rows[side] if (v := row[name]) is not None] for side in rows}
        means = {side.value: _mean(found) for side, found in values.items()}
        effects[name] = {**means, "p": _t_test(*values.values())}
    return {
        "model": results[0].model,
        "corruption": " and ".join(sorted({trace.corruption for _, trace in traced})) or None,
        "answers": {outcome.value: counts[outcome] for outcome in TraceOutcome},
        "undefined": {side.value: counts[side] - len(rows[side]) for side in CLASSES},
        "effects": effects,
    }


def _mean(values: list[float]) -> Row | None:
    if not values:
        return None
    mean, interval = fmean(values), None
    if len(values) > 1:
        half = Z * stdev(values) / math.sqrt(len(values))
        interval = mean - half, mean + half
    return {"mean": mean, "interval": interval, "of": len(values)}


def _t_test(first: list[float], second: list[float]) -> float | None:
    """Return Student's two-sided p-value, or None if a class is too small or neither varies."""
    if min(len(first), len(second)) < 2 or max(stdev(first), stdev(second)) < _NO_SPREAD:
        return None
    moments = [each for v in (first, second) for each in (fmean(v), stdev(v), len(v))]
    return float(ttest_ind_from_stats(*moments).pvalue)
