"""The errors that groundling raises on purpose. Each message says what to do next."""


class GroundlingError(Exception):
    """A failure with a known cause. The command line prints it and exits with status 1."""


class InputError(GroundlingError, ValueError):
    """Bad usage or input. The command line exits with status 2."""


class NotScoredError(InputError):
    """An answer is there, and isn't scored for this `reason`."""

    def __init__(self, message: str, reason: str) -> None:
        super().__init__(message)
        self.reason = reason


class WindowError(InputError):
    """The text is longer than the model can read."""


class ModelError(InputError):
    """The model can't be found, or isn't one that groundling can read."""


class ProbeError(InputError):
    """The probe is missing, damaged, or made for another model."""


def missing_extra(package: str, extra: str) -> InputError:
    return InputError(
        f"This needs {package}, which comes with the `{extra}` extra. "
        f"In groundling's clone, run: pip install -c constraints.txt '.[{extra}]'"
    )


def too_new(what: object, kind: type[InputError] = InputError) -> InputError:
    return kind(f"{what} was made by a newer groundling. Upgrade to use it.")


def first_line(error: BaseException) -> str:
    """The gist of a library's error, short enough to quote inside one of ours."""
    return str(error).strip().partition("\n")[0][:300] or type(error).__name__
