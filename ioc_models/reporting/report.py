"""A fit as one HTML page that needs no other file."""

import base64
import html
import io
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from ioc_models.declaration.printing import as_text
from ioc_models.reporting import plots
from ioc_models.reporting.panels import grid
from ioc_models.reporting.summary import as_html
from ioc_models.storage.writing import write_output

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from ioc_models.result import Fit

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c1c1c; max-width: 62rem; margin: 2rem auto; padding: 0 1rem; }
table { border-collapse: collapse; margin: 1rem 0; font-variant-numeric: tabular-nums; }
th, td { padding: .2rem .7rem; border-bottom: 1px solid #ddd; text-align: right; }
th, td { vertical-align: top; overflow-wrap: anywhere; }
tbody th { text-align: left; font-weight: 600; overflow-wrap: normal; }
pre { white-space: pre-wrap; overflow-wrap: anywhere; }
img { max-width: 100%; }
"""


def _picture(title: str, count: int, draw: Callable[["Sequence[Axes]"], object], height: float = 2.6) -> str:
    from matplotlib.figure import Figure

    figure = Figure()
    draw(grid(count, figure, height))
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=110)
    return (
        f'<h2>{title}</h2><img alt="{title}" src="data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}">'
    )


def write_report(fit: "Fit", path: str | os.PathLike[str], overwrite: bool) -> None:
    columns = len(plots.shown_columns(fit))
    parts = [as_html(fit), _picture("Observed and predicted", columns, lambda axes: plots.predictions(fit, axes))]
    parts.append(_picture("Residuals", columns, lambda axes: plots.residuals(fit, axes)))
    if fit.verified.problem.unknowns.free_forms:
        parts.append(_picture("Cost terms", len(fit.terms), lambda axes: plots.terms(fit, axes)))
    elif fit.ok:
        parts.append(
            _picture("Estimates", 1, lambda axes: plots.weights(fit, axes[0]), 1.2 + 0.25 * min(len(fit.values), 60))
        )
    if fit.ok and (pooled := fit.verified.problem.restrictions.population):
        parts.append(_picture("Population", len(pooled.names), lambda axes: plots.population(fit, axes)))
    models = dict.fromkeys(as_text(experiment.direct.declaration) for experiment in fit.verified.problem.experiments)
    parts += [
        "<h2>Model</h2>",
        *(f"<pre>{html.escape(model)}</pre>" for model in models),
        "<h2>Record</h2>",
        fit.diagnostics.record.to_html(escape=True, border=0, index=False, float_format="{:.4g}".format, na_rep=""),
    ]
    page = (
        '<!doctype html><html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f"<title>Fit report: {html.escape(fit.method_name)}</title><style>{_STYLE}</style></head>"
        f"<body><h1>Fit report</h1>{''.join(parts)}</body></html>"
    )
    write_output(path, page.encode(), "report", overwrite=overwrite)
