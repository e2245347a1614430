"""What the default learns from its residuals: outliers, each column's noise, and whether matched values are noisy."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from ioc_models.data.outliers import gross_errors
from ioc_models.data.plans import started_states
from ioc_models.declaration.record import NEXT
from ioc_models.inner.sensitivity import own_leverages, response, summed, tangent_at
from ioc_models.outer.distance import refine
from ioc_models.outer.loop import Descent, Stop
from ioc_models.problem.inverse import InverseProblem, Point
from ioc_models.problem.residuals import by_column, forward_errors
from ioc_models.problem.sampling import Sampler
from ioc_models.problem.whiteness import NoiseTest
from ioc_solvers import Array
from ioc_solvers.interrupts import TimeLimitError


def with_outliers(problem: InverseProblem, point: Point) -> InverseProblem:
    """Every cell is judged anew, so that one which the fit has come to explain is taken back."""
    whole = [
        replace(b, recording=b.recording.restored()) if b.recording.outliers is not None else b for b in problem.batches
    ]
    residuals = [
        new.residuals(s) if new is old else new.errors(old.sampler.at(s.iterates, s.parameters)) * new.inverse_noise
        for new, old, s in zip(whole, problem.batches, point.states)
    ]
    spreads, noise, gross = problem.spreads, problem.noise, {}
    constant = {name for batch in whole for name in batch.direct.constant_columns}
    for name, column in by_column(whole, residuals).items():
        least = np.inf if name in constant else NoiseTest.negligible * spreads[name] / noise[name]
        gross[name] = gross_errors(column.residuals, column.predicted, column.series, least)
    batches = []
    for batch, old in zip(whole, problem.batches):
        cells = batch.inverse_noise > 0
        for name, flags, count in zip(batch.recording.columns, cells.T, batch.cells_by_column):
            flags[flags], gross[name] = gross[name][:count], gross[name][count:]
        same = (cells == old.recording.outlying).all()
        batches.append(old if same else replace(old, recording=old.recording.without(cells)))
    return problem if batches == list(problem.batches) else replace(problem, batches=batches)


@dataclass(frozen=True)
class NoiseLearning:
    rounds: int = 6
    uneven: float = 1.25  # weights that are right within this factor cost under 2% of the efficiency
    least: float = (
        0.03  # of the noisiest signal's, for its spread, so that an exact column does not take all the weight
    )
    only_noise: float = 0.5  # of its spread; a column with more noise than this holds no signal
    cells: int = 12  # a column needs this many, beyond the unknowns, to show its noise
    score: float = 2.5  # in standard deviations of the gain that estimating exact values has by chance

    def _with_starts(self, problem: InverseProblem, point: Point) -> InverseProblem:
        """Exact values gain one noise variance each by being estimated, and noisy ones far more."""
        freed = problem.with_estimated_sides()
        batches = [new if new.recording.unit == "trial" else old for old, new in zip(problem.batches, freed.batches)]
        count = sum(len(old) * (new.estimated - old.estimated) for old, new in zip(problem.batches, batches))
        if not count or 2 * count > problem.degrees_of_freedom:
            return problem
        model = summed(freed := replace(problem, batches=batches), point)[0]
        chance = (
            (count + self.score * np.sqrt(2 * count)) * (model.loss - model.gain) / (problem.degrees_of_freedom - count)
        )
        return freed if model.gain > chance else problem

    def _with_measured_plans(self, problem: InverseProblem, point: Point) -> InverseProblem:
        """Noise in a state adds to one step's error and is taken back by the next, which a disturbance is not."""
        products = defaultdict[str, list[Array]](list)
        for batch, state in zip(problem.batches, point.states):
            declaration, plans = batch.direct.declaration, batch.recording.plans
            own = slice(batch.estimated, len(declaration.of_kind("estimated", "matched")))
            if plans and own.start < own.stop:
                names = [symbol.name for symbol in started_states(declaration)[own]]
                sampler, first = (
                    Sampler(batch.direct, batch.recording, tuple(map(NEXT.format, names))),
                    batch.recording.starts[:-1],
                )
                errors = plans.origins[1:, own] - sampler.values(state.iterates.x, state.parameters)[first[:-1]]
                freed, fresh = replace(batch, estimated=own.stop), replace(state)
                slopes = response(freed, fresh, sampler, tangent_at(freed, fresh)[0])[:, freed.estimates][:, own]
                kept = np.einsum("tii->i", slopes.reshape(-1, len(names), len(names))) / len(sampler.trial)
                steps = np.diff(batch.recording.givens[:, -1]) * declaration.horizon / batch.recording.givens[1:, -2]
                next_one = np.isclose(steps, 1) & (np.diff(plans.sources) == 0)
                pairs = (errors[1:] * errors[:-1])[next_one[1:] & next_one[:-1]] / np.maximum(kept, 0.3)
                for name, values in zip(names, pairs.T):
                    products[name].append(values)
        pooled = {name: np.concatenate(parts) for name, parts in products.items()}
        if not any(-values.sum() > self.score * np.linalg.norm(values) for values in pooled.values()):
            return problem
        found = {
            n: max(np.sqrt(max(-v.mean(), 0)), NoiseTest.negligible * problem.spreads[n]) for n, v in pooled.items()
        }
        errors_of = forward_errors(problem.batches, point.states, problem)[0]
        table = problem.noise | {
            n: e for n, e in (errors_of | found).items() if e > 0 and n not in problem.stated_noise
        }
        problem = problem.with_estimated_sides().with_noise(table)
        return replace(problem, stated_noise=problem.stated_noise.union(found))

    def _relative_noise(self, problem: InverseProblem, point: Point) -> dict[str, float]:
        """For its spread, of each column that has the cells to show it."""
        squares, cells = defaultdict[str, float](float), defaultdict[str, float](float)
        for batch, state in zip(problem.batches, point.states):
            sums = ((batch.residuals(state) * batch.noise / batch.spread) ** 2).sum(axis=0)
            crowded = 10 * batch.estimated * len(batch) > batch.cells_by_column.sum()
            counts = batch.cells_by_column - (own_leverages(batch, state) if crowded else 0)
            if crowded and batch.recording.plans:
                # The states' noise is known, and takes up most of any change. So step by Fisher's scoring.
                expected, shares = counts * (batch.noise / batch.spread) ** 2, counts / batch.cells_by_column
                sums = expected * np.clip(1 + (sums / expected - 1) / shares, 0.1, 4)
            for name, total, count in zip(batch.recording.columns, sums, counts):
                if name not in batch.direct.constant_columns:
                    squares[name], cells[name] = squares[name] + total, cells[name] + count
        needed = 0 if problem.batches[0].recording.plans else self.cells + len(problem.unknowns)
        found = {name: float(np.sqrt(squares[name] / count)) for name, count in cells.items() if count > needed}
        noisiest = max((value for value in found.values() if value < self.only_noise), default=0.0)
        floor = max(self.least * noisiest, self.least**2 * max(found.values(), default=0.0), NoiseTest.negligible)
        return {name: max(value, floor) for name, value in found.items()}

    def _with_weights(self, problem: InverseProblem, point: Point) -> InverseProblem:
        spreads, present = problem.spreads, problem.noise
        names = [name for name in present if name not in problem.stated_noise]
        absolute = bool(problem.stated_noise) or any(e.direct.declaration.has_priors for e in problem.experiments)
        if len(names) < 2 - absolute or not (found := self._relative_noise(problem, point)):
            return problem
        usual = float(np.exp(np.mean(np.log([*found.values()]))))
        relative = np.array([found.get(name, usual) for name in names])
        # Only a prior or a stated noise needs the true scale. Otherwise the loss keeps its own, for a penalty's sake.
        noise = relative * [spreads[name] for name in names] / (1.0 if absolute else np.sqrt(np.mean(relative**2)))
        changes = noise / [present[name] for name in names]
        if np.ptp(np.log(np.append(changes, [1.0] * absolute))) < np.log(self.uneven):
            return problem
        return problem.with_noise(present | dict(zip(names, noise)))

    def fit(
        self, problem: InverseProblem, point: Point, *, rough: bool = False
    ) -> tuple[InverseProblem, Descent[Point]] | None:
        """None if there is nothing to change. A `rough` one is only to tell whether that would leave pure noise."""
        if problem.loss or not point.solved:
            return None
        result = None
        for _ in range(self.rounds):
            other = with_outliers(problem, point)
            if other.loss_at(point) > NoiseTest.negligible**2 * other.total_squares:
                other = self._with_measured_plans(self._with_starts(other, point), point)
                other = other if rough and not result and other is problem else self._with_weights(other, point)
            if other is problem:
                break
            start = Point(point.values, [replace(state) for state in point.states])
            problem, result = other, refine(other, start, precision=0.1, iterations=4 if rough else 30)
            point = result.here
            if result.stop is Stop.TIME:
                raise TimeLimitError
        return (problem, result if rough else refine(problem, point)) if result else None
