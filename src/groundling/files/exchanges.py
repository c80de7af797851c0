"""The rows of a server's `--log`. Version 1 had only scored answers, and didn't say by what."""

from groundling.answer import LANGUAGE, UNSUPPORTED_FORM, Answer
from groundling.errors import too_new
from groundling.json_values import Row, row

FORMAT_VERSION = 2
ABOUT = "time", "request_id", "trace_id", "user", "metadata"  # beside input and result
# Why an exchange has no result.
NOT_SAMPLED, NO_SIGNAL = "not_sampled", "no_signal"
REFUSED, UPSTREAM_FAILED, UNFINISHED = "refused", "upstream_failed", "unfinished"


def is_exchange(fields: Row) -> bool:
    has_shape = fields.keys() >= {"version", "time", "prompt", "context", "answer"}
    if not (has_shape and fields.keys() & {"sentences", "scoring"}):
        return False
    if isinstance(fields["version"], int) and fields["version"] > FORMAT_VERSION:
        raise too_new("This log")
    return True


def has_answer(exchange: Row) -> bool:
    return bool(str(exchange["answer"] or "").strip())


def stored_result(exchange: Row, scoring: Row | None) -> Answer | None:
    """Return the logged result, unless scoring with these settings would give a better one.

    Where the evidence was out of reach, the log lacks it too, so that result always stands.
    """
    reasons = {*row(exchange.get("unchecked"))}
    is_whole = scoring and exchange.get("scoring") == scoring and reasons <= {LANGUAGE}
    if "sentences" not in exchange or not (is_whole or UNSUPPORTED_FORM in reasons):
        return None
    try:
        return Answer.from_dict(exchange)
    except (KeyError, TypeError, ValueError):
        return None
