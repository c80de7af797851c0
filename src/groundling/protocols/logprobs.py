"""Log-probabilities as OpenAI's chat route has them: a token, its own, and its alternatives'."""

import math

from groundling.json_values import Row, rows

_GREEDY = 1e-6  # SGLang samples at no lower temperature, and then scales nothing
_PRECISE = 1e-5  # the least probability from which the rest can be told in float32
_MOST_IN_THE_TAIL = 100  # tokens as likely as the last alternative


def entries(given: object) -> list[Row]:
    """Return copies, as the record loses its alternatives before they are scored."""
    return list(map(dict, rows(given)))


def keep_top(found: list[Row], count: int) -> None:
    for entry in found:
        if isinstance(entry.get("top_logprobs"), list):
            entry["top_logprobs"] = entry["top_logprobs"][:count]


def unscaled(entry: Row, temperature: float) -> Row:
    """Return an entry as it would be at a temperature of 1.

    The ratios between its tokens are exact. Their sum is estimated, by taking the tokens that
    aren't listed to be as likely as the last that is.
    """
    top = [each for each in rows(entry.get("top_logprobs")) if _is_number(each.get("logprob"))]
    if temperature < _GREEDY or not (top and _is_number(entry.get("logprob"))):
        return entry
    chances = [math.exp(min(each["logprob"], 0)) for each in top]
    rest, least = max(1 - sum(chances), 0), chances[-1]
    tail = min(rest / least, _MOST_IN_THE_TAIL) if least > _PRECISE else 1
    total = sum(each**temperature for each in chances) + tail * least**temperature

    def restored(each: Row) -> Row:
        return each | {"logprob": temperature * each["logprob"] - math.log(total or 1)}

    return restored(entry) | {"top_logprobs": list(map(restored, top))}


def _is_number(value: object) -> bool:
    return isinstance(value, int | float)
