"""The matplotlib axes that pictures are drawn on."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ioc_models.errors import ModelError

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def plain_text(name: object) -> str:
    """Dollar signs would start matplotlib's mathematics."""
    return str(name).replace("$", r"\$")


def grid(count: int, figure: "Figure | None" = None, height: float = 2.6) -> "list[Axes]":
    if figure is None:
        from matplotlib import pyplot

        figure = pyplot.figure()
    width = 2 if count == 4 else min(count, 3)
    rows = math.ceil(count / width)
    figure.set_size_inches(max(3.2 * width, 5.5), height * rows)
    figure.set_layout_engine("constrained")
    return [figure.add_subplot(rows, width, k + 1) for k in range(count)]


def axes_for(count: int, axes: "Axes | Sequence[Axes] | None") -> "list[Axes]":
    given = grid(count) if axes is None else np.array(axes, dtype=object).ravel().tolist()
    if len(given) < count or not all(hasattr(panel, "plot") for panel in given):
        raise ModelError(
            f"This plot takes {count} matplotlib axes. To save it, call figure.savefig on one that it returns."
        )
    return given[:count]
