"""Raised and lowered text, as plain text can hold it."""

_PLAIN = "0123456789+-−"
_RAISED, _LOWERED = (str.maketrans(_PLAIN, each) for each in ("⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻", "₀₁₂₃₄₅₆₇₈₉₊₋₋"))


def scripted(text: str, is_raised: bool) -> str:
    """Return digits and signs in Unicode's own forms, so that 10³ isn't read as 103."""
    return text.translate(_RAISED if is_raised else _LOWERED)
