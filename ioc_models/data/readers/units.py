"""The units that a header states. Time becomes seconds, and angles and their rates become radians."""

import contextlib
import math
import re
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache
from typing import Any

from ioc_models.errors import DataError, listed

# pint evaluates what it parses, so it is shown names and small powers alone.
_PLAIN = re.compile(r"1?(?:[^\W\d]|[°%/·* ()²³⁻¹]|(?<=[^\W\d])(?:\^|\*\*)-?\d){1,30}")


@cache
def _registry() -> Any:
    import pint

    return pint.UnitRegistry()


@lru_cache(maxsize=256)
def _parsed(text: str) -> Any:
    """None if it is no unit."""
    for spelling in (text, text.lower()) if _PLAIN.fullmatch(text) else ():
        with contextlib.suppress(Exception):  # pint's parser raises many kinds
            return _registry().Quantity(1.0, _registry().parse_units(spelling))
    return None


def _parts(quantity: Any) -> Iterator[tuple[Any, float, set[str]]]:
    """Each named unit in it, with its power and the root units that it is made of."""
    for name, power in quantity.unit_items():
        one = _registry().Quantity(1.0, name)
        yield one, power, {root for root, _ in one.to_root_units().unit_items()}


def to_seconds(unit: str, source: str) -> float:
    if unit in ("", "s"):
        return 1.0
    quantity = _parsed(unit.lower())  # no one records in megaseconds or siemens
    if quantity is None or not quantity.check("[time]"):
        raise DataError(
            f"{source} gives 'time' in {unit}, which is no known unit of time. Pass scale={{'time': factor}} to "
            "ioc.read, with the seconds in one of those, or 1 to keep it.",
            "--scale time=FACTOR",
        )
    return float(quantity.m_as("s"))


def is_angular(unit: str) -> bool:
    quantity = _parsed(unit) if unit else None
    roots = set() if quantity is None else {root for _, _, own in _parts(quantity) for root in own}
    return "radian" in roots and roots <= {"radian", "second"}


def to_standard(unit: str, time_unit: str) -> float:
    """For an angle or its rate. Any other rate follows the time column, if that has the same unit and is converted."""
    if is_angular(unit):
        return float(_parsed(unit).to_root_units().magnitude)
    quantity, clock = (_parsed(unit), _parsed(time_unit)) if unit and time_unit not in ("", "s") else (None, None)
    if quantity is None or clock is None:
        return 1.0
    return math.prod(one.m_as("s") ** power for one, power, _ in _parts(quantity) if one.units == clock.units)


def to_common(name: str, units: Mapping[str, str]) -> dict[str, float]:
    """By source, the factors that bring a column's differing units to SI. They are all 1 if its units agree."""
    quantities = {source: _parsed(unit) for source, unit in units.items()} if len(set(units.values())) > 1 else {}
    known = [quantity for quantity in quantities.values() if quantity is not None]
    if len(known) == len(quantities) and all(quantity.units == known[0].units for quantity in known):
        return dict.fromkeys(units, 1.0)
    scalable = all(_registry().Quantity(0.0, quantity.units).to_base_units().magnitude == 0 for quantity in known)
    if len(known) < len(quantities) or not scalable or len({quantity.dimensionality for quantity in known}) > 1:
        shown = listed([f"{unit} in {source}" for unit, source in {u: s for s, u in units.items()}.items()])
        raise DataError(f"The column {name!r} is in {shown}, which cannot be brought to one unit. Convert one of them.")
    return {source: float(quantity.to_base_units().magnitude) for source, quantity in quantities.items()}
