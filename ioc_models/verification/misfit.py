"""Where a model misses its data, and whether the error of a given would account for it."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd

from ioc_models import caps
from ioc_models.errors import listed
from ioc_models.inner.sensitivity import response, tangent_at
from ioc_models.problem.inverse import InverseProblem, Point
from ioc_models.problem.residuals import Column, by_column, forward_errors
from ioc_solvers.arrays import positive_or

_MOST = 0.6  # of the misfit
_TENTHS = 4  # a part of the movement is at most this long
_MOST_GIVENS = 20


def outliers_of(problem: InverseProblem) -> pd.DataFrame:
    """The cells that the fit gave no weight, by their rows' labels in the table."""
    parts = []
    for batch in problem.batches:
        experiment, recording = problem.experiments[batch.experiment], batch.recording
        samples, columns = np.nonzero(recording.outlying)
        trials = experiment.whole.labels[experiment.sources[batch.trials[recording.trial[samples]]]]
        cells = {"experiment": batch.experiment + 1} if len(problem.experiments) > 1 else {}
        cells |= {} if batch.direct.static else {"trial": trials}  # type: ignore[dict-item]
        values = recording.restored().values[samples, columns]
        where = {
            "row": experiment.frame.index[recording.rows[samples]].tolist(),
            "column": np.array(recording.columns)[columns],
        }
        parts.append(pd.DataFrame({**cells, **where, "value": values}))
    return pd.concat(parts, ignore_index=True)


def _in_time(problem: InverseProblem, columns: dict[str, Column]) -> str:
    """Products of successive residuals measure the misfit, since the noise averages out of them."""
    products, ratios = [], {}
    for name, c in columns.items():
        together = c.series[1:] == c.series[:-1]
        own = (c.residuals[1:] * c.residuals[:-1])[together]
        if own.sum() > 2 * np.linalg.norm(own) and own.mean() > 0.01 * np.mean(c.residuals**2):
            ratios[name] = own.sum()
            products.append(
                pd.DataFrame({"misfit": own, "series": c.series[1:][together], "phase": c.phase[1:][together]})
            )
    if not products:
        return ""
    table, names = pd.concat(products), sorted(ratios, key=ratios.__getitem__, reverse=True)
    total, by_trial = table["misfit"].sum(), table.groupby("series")["misfit"].sum().sort_values(ascending=False)
    worst = by_trial.index[: int((by_trial.cumsum() < _MOST * total).sum()) + 1].to_numpy()
    experiments, trials = np.divmod(worst, caps.ROWS)
    named = problem.experiments[experiments[0]].whole.named(trials[experiments == experiments[0]])
    where = f"mostly in {named}" if 4 * len(worst) <= len(by_trial) else "across the trials"
    sums = np.append(0, np.bincount(np.minimum(10 * table["phase"], 9).astype(int), table["misfit"], 10).cumsum())
    part = "all along the movement"
    for width in range(_TENTHS, 0, -1):
        if (held := sums[width:] - sums[:-width]).max() > _MOST * total:
            part = f"mostly from {10 * held.argmax()}% to {10 * (held.argmax() + width)}% of the movement"
    return f", in {listed(names)}, {where}" + f", and {part}" * (not problem.batches[0].recording.plans)


def where_missed(problem: InverseProblem, point: Point) -> str:
    """As the end of a sentence."""
    if not point.solved:
        return ""
    columns = by_column(problem.batches, [b.residuals(s) for b, s in zip(problem.batches, point.states)])
    errors, spreads = forward_errors(problem.batches, point.states, problem)[0], problem.spreads
    worst = max(errors, key=lambda name: errors[name] / spreads[name])
    return _in_time(problem, columns) or f", and largest in {worst}"


def suspect_givens(problem: InverseProblem, point: Point) -> list[str]:
    """Those whose estimation in each trial would take away most of the misfit, to first order."""
    gains, loss = defaultdict[str, float](float), 0.0
    for batch, state in zip(problem.batches, point.states) if point.solved else ():
        givens = batch.direct.declaration.of_kind("given")[:_MOST_GIVENS]
        if not givens or batch.cells_by_column.sum() < 8 * len(batch):
            continue
        places = [batch.direct.parameters.index(symbol) for symbol in givens]
        wide, residuals = replace(batch, estimated=places[-1] + 1 - batch.shared), batch.residuals(state).ravel()
        fresh = replace(state)
        slopes = response(wide, fresh, batch.sampler, tangent_at(wide, fresh)[0]) * batch.inverse_noise.reshape(-1, 1)
        # What the fit's other parts have taken up is left in, which errs on the side of silence.
        for symbol, slope in zip(givens, np.nan_to_num(slopes[:, places]).T):
            pulls, squares = (np.bincount(batch.cell_trial, slope * other) for other in (residuals, slope))
            gains[symbol.name] += float(np.sum(pulls**2 / positive_or(squares, np.inf)))
        early, late = batch.residuals(state)[:-1], batch.residuals(state)[1:]
        loss += max(float(np.vdot(early, late)), 0.1 * float(residuals @ residuals))
    return [name for name, gain in gains.items() if gain > max(_MOST * loss, 0.9 * max(gains.values()))]
