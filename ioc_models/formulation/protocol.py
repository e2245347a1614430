"""What a formulation is."""

from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from ioc_models.formulation.trial import Trial


class Formulation(Protocol):
    """A way of posing the inverse problem as one NLP. Pass one to `fit` as its method."""

    def formulate(self, trial: "Trial") -> None: ...
