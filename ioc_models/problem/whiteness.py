"""Whether residuals are no larger and no more systematic than the noise allows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from ioc_models.problem.inverse import Batch, InverseProblem, Point
from ioc_solvers import Array
from ioc_solvers.arrays import positive_or


@dataclass(frozen=True)
class NoiseTest:
    """Neighbouring residuals of noise are unrelated. Products are normalised by their own squares, so noise may vary."""

    neighbours: int = 8
    score: float = 3.2  # in standard deviations, for all columns together
    column_score: float = 3.8
    outlier: float = 6.5  # in robust deviations of its column
    excess: float = 0.1  # of the variance, over a stated noise
    negligible: float = 1e-4  # of the spread; another solver's tolerance leaves this much in simulated data
    most_rows: int = 2000  # of a static table, whose neighbours have to be searched for

    def _pairs(self, batch: Batch, seen: Array, predicted: Array) -> Iterator[tuple[int, int, Array, Array]]:
        """The kind of neighbourhood, the rank in it, and the pairs of samples: in time, conditions or prediction."""
        if not batch.direct.static:
            trial = batch.recording.trial[seen]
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
            nearest = KDTree(places).query(places, self.neighbours + 1)[1]
            rows = np.arange(len(seen))
            for rank in range(self.neighbours):
                # Each pair counts once, from its earlier row.
                later = nearest[:, rank + 1] > rows
                yield 2, rank, seen[later], seen[nearest[later, rank + 1]]

    def _systematic(self, problem: InverseProblem, point: Point) -> bool:
        columns = {name: k for k, name in enumerate(problem.spreads)}
        sums, squares = np.zeros((2, len(columns), 3, self.neighbours))
        for batch, state in zip(problem.batches, point.states):
            residuals = batch.residuals(state)
            predicted = batch.targets + residuals * batch.noise
            for k, name in enumerate(batch.recording.columns):
                own, seen = residuals[:, k], np.flatnonzero(batch.inverse_noise[:, k])
                if name not in batch.direct.constant_columns and own.any():
                    own = own * np.sqrt(len(seen) / (own @ own))
                    for kind, rank, first, second in self._pairs(batch, seen, predicted[:, k]):
                        products = own[first] * own[second]
                        sums[columns[name], kind, rank] += products.sum()
                        squares[columns[name], kind, rank] += products @ products

        def highest(sums: Array, squares: Array) -> float:
            # One lag shows an oscillation, and several together a faint smooth misfit.
            scores = [s / np.sqrt(v + 1e-300) for s, v in ((sums, squares), (sums.cumsum(-1), squares.cumsum(-1)))]
            return float(np.max(scores))

        if highest(sums.sum(axis=0), squares.sum(axis=0)) > self.score:
            return True
        # A column that fits to rounding is smooth, but says nothing.
        errors = _by_column(problem, point)
        real = [
            np.sqrt(np.mean(errors[name] ** 2)) * problem.noise[name] > self.negligible * problem.spreads[name]
            for name in columns
        ]
        return any(real) and highest(sums[real], squares[real]) > self.column_score

    def _too_large(self, problem: InverseProblem, point: Point) -> bool:
        errors = _by_column(problem, point)
        constant = {name for batch in problem.batches for name in batch.direct.constant_columns}
        totals = {name: float(values @ values) for name, values in errors.items()}
        if sum(totals[name] for name in constant & set(totals)) > 0.5 * sum(totals.values()):
            return True
        for name in () if problem.loss else errors.keys() - constant:
            sizes = np.abs(errors[name])
            # Cells that rest on a bound, or that a trial is pinned to, have no error at all.
            sizes = sizes[sizes > 1e-4 * sizes.max()]
            if (
                len(sizes) >= 20
                and sizes.max() > self.outlier * 1.4826 * np.median(sizes)
                and totals[name] > 1e-3 * sum(totals.values())
            ):
                return True
        stated = [errors[name] for name in problem.stated_noise & set(errors)]
        freedom = sum(map(len, stated)) * problem.degrees_of_freedom / problem.cells
        allowed = 1 + max(self.excess, self.score * np.sqrt(2 / max(freedom, 1)))
        return bool(stated) and problem.total(np.concatenate(stated)) > allowed * freedom

    def passes(self, problem: InverseProblem, point: Point) -> bool:
        misfit = sum(float(np.sum(b.residuals(s) ** 2)) for b, s in zip(problem.batches, point.states))
        if not (point.solved and misfit < problem.total_squares):
            return False
        if misfit <= self.negligible**2 * problem.total_squares:
            return True
        return not (self._too_large(problem, point) or self._systematic(problem, point))


def _by_column(problem: InverseProblem, point: Point) -> dict[str, Array]:
    parts: dict[str, list[Array]] = {}
    for batch, state in zip(problem.batches, point.states):
        for name, residuals, weights in zip(batch.recording.columns, batch.residuals(state).T, batch.inverse_noise.T):
            parts.setdefault(name, []).append(residuals[weights > 0])
    return {name: np.concatenate(each) for name, each in parts.items()}


def leaves_only_noise(problem: InverseProblem, point: Point) -> bool:
    return NoiseTest().passes(problem, point)
