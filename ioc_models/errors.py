"""What can go wrong, by whose input it is."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ioc_models.result import Fit


class ModelError(ValueError):
    """The declaration, or an option that goes with it, is wrong."""


class DataError(ValueError):
    """The data do not fit the declaration, or cannot be read. `flag` is what settles it on the command line."""

    def __init__(self, message: str, flag: str = "") -> None:
        super().__init__(message)
        self.flag = flag


class FitError(RuntimeError):
    """A result cannot be trusted. `fit` holds the evidence, if the work got as far as a fit."""

    def __init__(self, message: str, fit: "Fit | None" = None) -> None:
        super().__init__(message)
        self.fit = fit


class TrustWarning(UserWarning):
    """A result is returned, but rests on less evidence than usual."""


def listed(items: Sequence[Any], most: int = 5) -> str:
    """The first few items, for a message."""
    shown = ", ".join(str(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most} more"
