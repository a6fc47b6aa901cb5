"""Failures that the user can mend. Each message gives the cause and the cure."""


class SpeSparkError(Exception):
    """Jobs print these without a stack trace and exit with `exit_code`."""

    exit_code = 1


class InputError(SpeSparkError, ValueError):
    """Bad data, a bad path or a bad setting."""

    exit_code = 2


class TrainingError(SpeSparkError, RuntimeError):
    """Training could not give a usable model."""


class DivergenceError(TrainingError):
    """The model is no longer finite. A scheduler sees that as it sees a failed quality gate."""

    exit_code = 3


class GateError(SpeSparkError):
    """A model was trained and kept, but is not good enough to publish."""

    exit_code = 3
