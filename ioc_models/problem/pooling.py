"""From unknowns that are declared as pooled to their population, and to the problem in which groups do not differ."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from ioc_models.errors import ModelError, listed
from ioc_models.problem.inverse import InverseProblem
from ioc_models.problem.population import Population
from ioc_models.problem.unknowns import Unknowns
from ioc_solvers import Array

_SMALL = 1e-3


def is_pooled(problem: InverseProblem) -> bool:
    return any(symbol.pooled for symbol in problem.unknowns.symbols)


def wide_population(problem: InverseProblem, values: Array) -> Population:
    """Around the values of the first group, and so wide that it holds only groups that the data leave open."""
    unknowns, members = problem.unknowns, defaultdict[str, dict[str, int]](dict)
    for position, (name, symbol) in enumerate(zip(unknowns.names, unknowns.symbols)):
        if symbol.pooled:
            members[symbol.name][name.removeprefix(symbol.name)] = position
    names, labels = tuple(members), next(iter(members.values()))
    if any(own.keys() != labels.keys() for own in members.values()):
        raise ModelError(f"The pooled unknowns {listed(names)} must each have a value for the same groups.")
    positions = np.array([[members[name][label] for name in names] for label in labels])
    declared = {s for e in problem.experiments for s in e.direct.declaration.simplexes if set(s) <= set(names)}
    sets = np.array([np.isin(names, each) for each in sorted(declared)], float).reshape(-1, len(names))
    if (sets.sum(axis=0) > 1).any():
        raise ModelError("Pooled weights must be the same set in every experiment.")
    positive, first = unknowns.restrictions.lower[positions[0]] >= 0, values[positions[0]]
    # A weight that the common fit leaves at zero has no logarithm.
    first = np.where(positive & (first <= 0), _SMALL * unknowns.guess[positions[0]], first)
    centre, deviation = (
        np.where(positive, np.log(np.abs(first)), first),
        np.where(positive, 1.0, unknowns.sizes(values)[positions[0]]),
    )
    return Population(names, positions, positive, sets, centre, deviation, np.diag(deviation**2), 1.0, len(positions))


def with_population(problem: InverseProblem, population: Population) -> InverseProblem:
    return replace(problem, restrictions=replace(problem.restrictions, population=population))


def in_common(problem: InverseProblem) -> tuple[InverseProblem, Array]:
    """With one value of each pooled unknown for all groups. Also where each of the old unknowns is among the new."""
    experiments = [replace(experiment, common=True) for experiment in problem.experiments]
    old, new = problem.unknowns, Unknowns(experiments, problem.unknowns.settings)
    places = np.array([new.position[s.name if s.pooled else name] for name, s in zip(old.names, old.symbols)])
    guess = np.bincount(places, problem.guess) / np.bincount(places)
    batches = [
        replace(b, index=places[b.index[: 1 if len(new.indices[b.experiment]) == 1 else None]]) for b in problem.batches
    ]
    problem = replace(problem, experiments=experiments, unknowns=new, batches=batches)
    return replace(problem, restrictions=new.restrictions, guess=guess), places


def for_new_groups(problem: InverseProblem, earlier: InverseProblem, values: Array) -> tuple[InverseProblem, Array]:
    """Under an earlier fit's population, with its other unknowns held. The values start at the centre."""
    if not ((known := earlier.restrictions.population) and is_pooled(problem)):
        raise ModelError("population= takes a fit of the same model, with pool=True on some of its unknowns.")
    start, own = values_for(problem.unknowns, earlier, values), wide_population(problem, problem.guess)
    if own.names != known.names:
        raise ModelError(f"That population has {listed(known.names)}, and this model pools {listed(own.names)}.")
    deviation = np.sqrt(known.deviation**2 + known.covariance.diagonal())
    problem = with_population(problem, replace(known, positions=own.positions, deviation=deviation))
    held = np.array([not symbol.pooled for symbol in problem.unknowns.symbols])
    return replace(problem, restrictions=problem.restrictions.holding(held, start)), start


def values_for(unknowns: Unknowns, fitted: InverseProblem, values: Array) -> Array:
    """A fit's values for other unknowns. A group that it has not seen is at the centre of its population."""
    named, population = (
        dict(zip(fitted.unknowns.names, fitted.unknowns.to_original @ values)),
        fitted.restrictions.population,
    )
    centre = dict(zip(population.names, population.values(population.centre))) if population else {}
    return unknowns.from_mapping(named | centre, None)
