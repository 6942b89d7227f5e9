"""The exceptions that callers may want to catch."""

from typing import Any


class ConvergenceError(RuntimeError):
    """A solver missed its tolerance. `result` holds the answer that it had reached."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


class InfeasibleError(ValueError):
    """No answer meets the constraints given."""
