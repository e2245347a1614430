"""The result of a fit."""

import os
import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from ioc_models import caps
from ioc_models.data.conditions import Conditions
from ioc_models.declaration.model import Model
from ioc_models.declaration.trajectory import model_of
from ioc_models.errors import FitError, ModelError, TrustWarning, listed
from ioc_models.inference.groups import Groups, checked_label, groups_by
from ioc_models.inference.profiles import Profile, profile_of
from ioc_models.inference.ranges import Ranges
from ioc_models.inference.rivals import Rival, rival_of
from ioc_models.inference.uncertainty import Uncertainty, checked_level, differing_label, uncertainty_of
from ioc_models.outer.polyhedra import is_inverse_linear_program
from ioc_models.problem.values import renormalised
from ioc_models.record import entry_point
from ioc_models.reporting import plots
from ioc_models.reporting.report import write_report
from ioc_models.reporting.summary import as_html, as_text
from ioc_models.results.courses import courses_of
from ioc_models.results.prediction import predicted_columns, predictor_for, refusal
from ioc_models.results.solved import with_chosen_times, written
from ioc_models.results.tables import coefficients_of, population_of, share_slopes, shares_of
from ioc_models.results.terms import Terms, terms_of
from ioc_models.storage.saved import pickled, read_file, unpickled, write_file
from ioc_models.storage.version2 import Saved
from ioc_models.verification.diagnostics import Diagnostics
from ioc_models.verification.misfit import outliers_of
from ioc_models.verification.verdict import Verified
from ioc_solvers import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _rows(labels: list[Any]) -> str:
    return f"row{'s' * (len(labels) > 1)} {listed(labels)}"


class Fit:
    """Estimates with the evidence for them. `ioc.fit` and `ioc.load` make one."""

    def __init__(self, verified: Verified, method: object, method_name: str) -> None:
        self.verified = verified
        self._method = method
        self._uncertainties: dict[str | None, Uncertainty] = {}
        self.method_name = method_name

    @property
    def ok(self) -> bool:
        """Whether the fit passed verification."""
        return not self.diagnostics.problems

    @property
    def diagnostics(self) -> Diagnostics:
        return self.verified.diagnostics

    @property
    def values(self) -> pd.Series[float]:
        """One complete set of values that explains the data."""
        unknowns = self.verified.problem.unknowns
        return pd.Series(unknowns.to_original @ self.verified.point.values, unknowns.names, name="value").astype(float)

    @property
    def estimates(self) -> pd.Series[float]:
        """The values, with NaN for each unknown that the data do not determine."""
        values = self.values.rename("estimate")
        return values.mask(values.index.isin(self.diagnostics.identifiability.undetermined))

    @property
    def model(self) -> Model:
        """The model as it was fitted. With several experiments, the first one's."""
        return model_of(self.verified.problem.experiments[0].direct.declaration)

    @property
    def data(self) -> pd.DataFrame:
        """The table that was fitted. With several experiments, the first one's."""
        return self.verified.problem.experiments[0].frame.copy()

    @property
    @entry_point()
    def shares(self) -> pd.Series[float]:
        """Each weighted cost's part of the total on the fitted trials, which no change of units alters.

        One that differs among the values that fit equally well is NaN.
        """
        shares, open_ = shares_of(self.verified)[0], self.verified.information.open
        if not (open_.size and len(shares) and self.ok):
            return shares
        slopes = self._share_slopes
        return shares.mask((np.abs(slopes @ open_) > 1e-3 * (np.abs(slopes) @ np.abs(open_)) + 1e-12).any(axis=1))

    @cached_property
    def _share_slopes(self) -> Array:
        return share_slopes(self.verified)

    @property
    def outliers(self) -> pd.DataFrame:
        """The cells that were given no weight: their trial, row, column and value."""
        return outliers_of(self.verified.problem)

    @property
    def multipliers(self) -> pd.DataFrame:
        """Of the direct problem's constraints on the fitted grid, by trial. Those of inequalities are not negative."""
        pairs = zip(self.verified.problem.batches, self.verified.point.states)
        return pd.concat(
            pd.DataFrame(state.iterates.multipliers, batch.recording.labels, batch.direct.row_names)
            for batch, state in pairs
            if not batch.experiment
        )

    @cached_property
    def terms(self) -> Terms:
        """The functions of a free-form cost, by variable."""
        return terms_of(self.verified)

    @property
    def coefficients(self) -> pd.DataFrame:
        """The fitted polynomials, by trial and path: column k multiplies (time / duration) ** k."""
        return coefficients_of(self.verified)

    @entry_point()
    def predict(
        self, data: Conditions, model: Model | None = None, *, unobserved: bool = False, check: bool = True
    ) -> pd.DataFrame:
        """The direct problem solved for these trials, at the same rows.

        Each trial descends from the fitted trial with the nearest conditions. `model` picks an experiment of the fit,
        or brings new constraints. `unobserved` adds the columns that were never recorded. Without `check`, a trial
        that has no minimum is NaN, and a prediction may rest on unknowns that the data left open.
        """
        predictor, on_grid = predictor_for(self.verified, data, model)
        solved = predictor.solve(self.verified.point.values)
        recorded, names = predicted_columns(self.verified, solved.experiment, unobserved)
        table = solved.columns(names)
        if check:
            try:
                solved.require_minima()
            except FitError as error:
                raise FitError(str(error), self) from None
            undetermined = predictor.undetermined(solved, names)
            if refused := {name: where for name, where in undetermined.items() if name in recorded}:
                raise FitError(refusal(refused, self.diagnostics.identifiability.undetermined), self)
            table[:, [name in undetermined for name in names]] = np.nan
        ambiguous = self._ranges.changing_rows(solved, names) if self._ranges else np.zeros(len(table), bool)
        table[ambiguous & check] = np.nan
        frame, beyond = written(solved.experiment, names, table), predictor.beyond_reach(solved)
        if self._ranges:
            frame.attrs["ambiguous"] = rows = frame.index[ambiguous].tolist()
            if rows and check:
                message = (
                    f"The prediction is NaN where it changes among the values that fit equally well: in {_rows(rows)}. "
                    '.attrs["ambiguous"] lists them, and check=False predicts them from the centre of those values.'
                )
                warnings.warn(message, TrustWarning, stacklevel=3)
        frame = with_chosen_times(solved.experiment, frame) if on_grid else frame
        if self.verified.problem.unknowns.free_forms:
            beyond |= self.terms.outside(frame).to_numpy()
        if beyond.any() or self.verified.problem.unknowns.free_forms:
            frame.attrs["outside"] = outside = frame.index[beyond].tolist()
            if outside and check:
                message = (
                    f"The prediction lies outside the range of the fitted data in {_rows(outside)}, where a free-form "
                    'cost, or a limit that those data never reached, is a guess. .attrs["outside"] lists them.'
                )
                warnings.warn(message, TrustWarning, stacklevel=3)
        return frame

    def _comparable(self, truth: Mapping[str, float]) -> pd.Series[float]:
        """True values under this fit's names and, if they are complete, in its normalisation."""
        problem = self.verified.problem
        unknowns, named = problem.unknowns, problem.unknowns.named(dict(truth))
        sums = np.count_nonzero(problem.restrictions.kinds == "simplex")
        if np.isfinite(named).all() and sums == sum(group.simplex for group in unknowns.scale_groups):
            named = unknowns.to_original @ renormalised(problem, unknowns.from_mapping(dict(truth), None))
        return pd.Series(named, unknowns.names)

    @cached_property
    @entry_point()
    def _differing(self) -> Groups | None:
        return differing_label(self.verified)

    def _groups(self, by: str | None) -> Groups | None:
        if not self.verified.point.solved:
            raise FitError("Some trials of this fit have no solution, so there is nothing to be uncertain about.", self)
        return self._differing if checked_label(by) is None else groups_by(self.verified.problem.experiments, by)

    @entry_point()
    def _uncertainty(self, by: str | None) -> Uncertainty:
        if checked_label(by) not in self._uncertainties:
            self._uncertainties[by] = uncertainty_of(
                self.verified, self._groups(by), self.verified.problem.unknowns.to_original
            )
        return self._uncertainties[by]

    def covariance(self, *, by: str | None = None) -> pd.DataFrame:
        """Of the estimates, with the groups of `intervals`. It knows nothing of bounds."""
        known, names = self.estimates.notna().to_numpy(), self.estimates.index
        return pd.DataFrame(np.where(np.outer(known, known), self._uncertainty(by).covariance, np.nan), names, names)

    @entry_point()
    def share_intervals(self, level: float = 0.95, *, by: str | None = None) -> pd.DataFrame:
        """Confidence intervals of the `shares`, with the groups of `intervals`."""
        shares, groups = self.shares, self._groups(by)
        half = uncertainty_of(self.verified, groups, self._share_slopes).half_width(level)
        return pd.DataFrame({"lower": shares - half, "upper": shares + half}).clip(0, 1)

    @entry_point()
    def weights_along(self, level: float = 0.95, *, by: str | None = None, points: int = 51) -> pd.DataFrame:
        """By cost and phase: a varying weight, and its cost's share at that instant, each with a pointwise band."""
        rows, values, slopes, positions = courses_of(self.verified, caps.whole_number("points", points, 2, 1000))
        uncertainty, open_ = self._uncertainty(by), self.verified.information.open[positions]
        covariances = uncertainty.covariance[positions[:, :, None], positions[:, None]]
        deviations = np.sqrt(np.einsum("grci,gij,grcj->grc", slopes, covariances, slopes, optimize=True).clip(0))
        half = stdtrit(np.median(uncertainty.freedom), (1 + checked_level(level)) / 2) * deviations
        moved, possible = (np.einsum("grci,gij->grcj", *pair) for pair in ((slopes, open_), (abs(slopes), abs(open_))))
        values = np.where((np.abs(moved) > 1e-3 * possible + 1e-12).any(axis=-1), np.nan, values)
        most = [1 if self.verified.problem.experiments[0].direct.declaration.simplexes else np.inf, 1]
        table = np.stack([values, (values - half).clip(0), np.minimum(values + half, most)], axis=-1)
        names = ["weight", "lower", "upper", "share", "share lower", "share upper"]
        return pd.DataFrame(table.reshape(len(rows), -1), rows, names)

    @entry_point()
    def population(self, level: float = 0.95) -> pd.DataFrame:
        """For each pooled unknown: the `centre` with its interval, and the `deviation` between groups.

        For a positive unknown those are the geometric mean, and the deviation of the logarithm.
        """
        return population_of(self.verified, checked_level(level))

    @cached_property
    @entry_point()
    def _rival(self) -> Rival | None:
        return rival_of(self.verified, richer=self.method_name == "Search")

    @cached_property
    @entry_point()
    def _ranges(self) -> Ranges | None:
        verified = self.verified
        is_open = verified.point.solved and self.diagnostics.identifiability.undetermined
        return Ranges(verified) if is_open and is_inverse_linear_program(verified.problem) else None

    @entry_point()
    def _wald(self, level: float, by: str | None, most: int | None = None) -> pd.DataFrame:
        """A linear program's open weights get their ranges, up to the first `most`."""
        estimates, restrictions = self.estimates, self.verified.problem.restrictions
        half, values = self._uncertainty(by).half_width(level), self.verified.point.values
        other = estimates + (self._rival.shift if self._rival else 0.0)
        ends = {"lower": np.minimum(estimates, other) - half, "upper": np.maximum(estimates, other) + half}
        table = np.column_stack([restrictions.clipped(values, np.asarray(end)) for end in ends.values()])
        if (
            self._ranges
            and (positions := np.flatnonzero(estimates.isna() & self.verified.problem.unknowns.linear)[:most]).size
        ):
            table[positions] = self._ranges.of(positions) + np.outer(half[positions], [-1, 1])
            table[positions] = table.clip(restrictions.lower[:, None], restrictions.upper[:, None])[positions]
        return pd.DataFrame(table, estimates.index, list(ends))

    @entry_point()
    def intervals(
        self, level: float = 0.95, *, by: str | None = None, method: Literal["sensitivity", "profile"] = "sensitivity"
    ) -> pd.DataFrame:
        """Confidence intervals by name. `by` names the column whose groups are independent.

        By default those are the trials, unless they differ by some label more than chance allows.
        """
        if method not in ("sensitivity", "profile"):
            raise ModelError(
                f'method must be "sensitivity" or "profile", not {method!r}. For a bootstrap, use ioc.bootstrap.'
            )
        table, uncertainty = self._wald(level, by), self._uncertainty(by)
        if method == "profile":
            profiles = [self.profile(name, level, by=by) for name in table.index]
            table = pd.DataFrame([(p.lower, p.upper) for p in profiles], table.index, table.columns)
        if uncertainty.caution and self.diagnostics.identifiability.rank:
            warnings.warn(uncertainty.caution, TrustWarning, stacklevel=3)
        return table

    @entry_point()
    def profile(self, name: str, level: float = 0.95, *, by: str | None = None) -> Profile:
        """The range of one unknown over which the others can make up for it."""
        position = self.verified.problem.unknowns.position
        if name not in position:
            raise ModelError(f"The fit has no unknown {name!r}. It has {listed(list(position), 12)}.")
        return profile_of(self.verified, self._uncertainty(by), position[name], level)

    def plot(self, axes: "Sequence[Axes] | None" = None, columns: Sequence[str] | None = None) -> "list[Axes]":
        """Observed against predicted, one axes per column. `ioc.plots` has the other pictures."""
        return plots.predictions(self, axes, columns)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the fit, with its model and data, to one file that `ioc.load` opens.

        Without `overwrite`, it replaces only an earlier saved fit.
        """
        write_file(Saved(self.verified, self._method, self.method_name), path, overwrite)

    def report(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write one self-contained HTML page. Without `overwrite`, it replaces only an earlier report."""
        write_report(self, path, overwrite)

    def __str__(self) -> str:
        return as_text(self)

    def __repr__(self) -> str:
        return (
            f"<Fit by {self.method_name}: {'ok' if self.ok else 'NOT ok'}, {len(self.verified.point.values)} unknowns>"
        )

    def _repr_html_(self) -> str:
        return as_html(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_bytes, (self._bytes, self._method)

    @cached_property
    def _bytes(self) -> bytes:
        return pickled(Saved(self.verified, self._method, self.method_name))


def _from_bytes(data: bytes, method: object) -> Fit:
    saved = unpickled(data)
    return Fit(saved.verified, method, saved.method_name)


@entry_point()
def load(path: str | os.PathLike[str]) -> Fit:
    """Open a fit that `Fit.save` wrote. No code from the file is run."""
    saved = read_file(path)
    return Fit(saved.verified, saved.method, saved.method_name)
