"""Whether residuals are no larger and no more systematic than the noise allows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from ioc_models.data.outliers import exceeding
from ioc_models.problem.filtered import is_filtered_noise
from ioc_models.problem.inverse import Batch, InverseProblem
from ioc_models.problem.residuals import Column, by_column
from ioc_solvers import Array
from ioc_solvers.arrays import positive_or


@dataclass(frozen=True)
class NoiseTest:
    """Neighbouring residuals of noise are unrelated. Their products are self-normalised, so the noise may vary."""

    neighbours: int = 8
    score: float = 3.2  # in standard deviations, for all columns together
    column_score: float = 3.6
    outlier: float = 6.5  # in robust deviations of its column
    excess: float = 0.1  # of the variance, over a stated noise
    negligible: float = 1e-4  # of the spread; another solver's tolerance leaves this much in simulated data
    faint: float = 0.03  # of the mean squared residual
    most_columns: int = 100  # among more, some would look systematic by chance
    most_rows: int = 2000  # of a static table, whose neighbours have to be searched for

    def _pairs(self, batch: Batch, seen: Array, predicted: Array) -> Iterator[tuple[int, int, Array, Array]]:
        """The kind of neighbourhood, the rank in it, and the pairs of samples: in time, conditions or prediction."""
        if not batch.direct.static:
            trial = batch.recording.series[seen]
            for lag in range(1, self.neighbours + 1):
                together = trial[lag:] == trial[:-lag]
                yield 0, lag - 1, seen[:-lag][together], seen[lag:][together]
            return
        seen = seen[:: 1 + len(seen) // self.most_rows]
        ordered = seen[np.argsort(predicted[seen], kind="stable")]
        for lag in range(1, self.neighbours + 1):
            yield 1, lag - 1, ordered[:-lag], ordered[lag:]
        givens = batch.recording.givens[seen]
        if givens.size and len(seen) > self.neighbours:
            places = givens / positive_or(givens.std(axis=0))
            nearest = np.asarray(KDTree(places).query(places, self.neighbours + 1)[1])
            rows = np.arange(len(seen))
            for rank in range(self.neighbours):
                # Each pair counts once, from its earlier row.
                later = nearest[:, rank + 1] > rows
                yield 2, rank, seen[later], seen[nearest[later, rank + 1]]

    def _is_systematic(self, problem: InverseProblem, by_batch: list[Array], columns: list[str]) -> bool:
        sums, squares = np.zeros((2, len(columns), 3, self.neighbours))
        places = {name: k for k, name in enumerate(columns)}
        for batch, residuals in zip(problem.batches, by_batch):
            predicted = batch.predictions(residuals)
            for k, name in enumerate(batch.recording.columns):
                own, seen = residuals[:, k], np.flatnonzero(batch.inverse_noise[:, k])
                if name in places and own.any():
                    own, column = own * np.sqrt(len(seen) / (own @ own)), places[name]
                    for kind, rank, first, second in self._pairs(batch, seen, predicted[:, k]):
                        products = own[first] * own[second]
                        sums[column, kind, rank] += products.sum()
                        squares[column, kind, rank] += products @ products

        def highest(sums: Array, squares: Array) -> float:
            # One lag shows an oscillation, and several together a faint smooth misfit.
            scores = [s / np.sqrt(v + 1e-300) for s, v in ((sums, squares), (sums.cumsum(-1), squares.cumsum(-1)))]
            return float(np.max(scores, initial=0))

        # The constraints tie the columns of a static row together, so only those of trajectories add up as evidence.
        return (
            highest(sums[:, 0].sum(axis=0), squares[:, 0].sum(axis=0)) > self.score
            or highest(sums, squares) > self.column_score
        )

    def _has_outliers(self, column: Column) -> bool:
        return int(np.count_nonzero(column.residuals)) >= 20 and bool(
            exceeding(column.residuals, column.predicted, column.series, self.outlier).any()
        )

    def _exceeds_stated_noise(self, problem: InverseProblem, errors: dict[str, Array]) -> bool:
        stated = [errors[name] for name in problem.stated_noise & set(errors)]
        freedom = min(sum(map(len, stated)), problem.degrees_of_freedom)
        allowed = 1 + max(self.excess, self.score * np.sqrt(2 / max(freedom, 1)))
        return bool(stated) and problem.total(np.concatenate(stated)) > allowed * freedom

    def passes(self, problem: InverseProblem, by_batch: list[Array], *, filtered: bool = False) -> bool:
        """With `filtered`, noise that went through a low-pass filter passes too."""
        table = by_column(problem.batches, by_batch)
        errors = {name: column.residuals for name, column in table.items()}
        totals = {name: float(values @ values) for name, values in errors.items()}
        misfit = sum(totals.values())
        if not misfit < problem.total_squares:
            return False
        spreads, noise = problem.spreads, problem.noise
        if sum(totals[n] * (noise[n] / spreads[n]) ** 2 for n in totals) <= self.negligible**2 * problem.cells:
            return True
        constant = {name for batch in problem.batches for name in batch.direct.constant_columns} & set(errors)
        # A column with next to no noise shows only the small, smooth error that the others leave in the estimates.
        columns = [
            n for n in errors if n not in constant and totals[n] > self.faint * misfit * len(errors[n]) / problem.cells
        ]
        columns = columns[:: 1 + len(columns) // self.most_columns]
        return not (
            sum(totals[name] for name in constant) > misfit / 2
            or self._exceeds_stated_noise(problem, errors)
            or (not problem.loss and any(self._has_outliers(table[name]) for name in columns))
            or (
                self._is_systematic(problem, by_batch, columns)
                and not (filtered and is_filtered_noise([table[name] for name in columns]))
            )
        )
