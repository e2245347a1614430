"""The start rules of `ioc.Search`, and what every method starts from."""

from ioc_models.starts.branches import Branches
from ioc_models.starts.closed_forms import ClosedForm, EqualShares, Retethered
from ioc_models.starts.frequencies import Frequencies
from ioc_models.starts.locations import Locations
from ioc_models.starts.plateaus import Magnitudes, Plateaus
from ioc_models.starts.rule import SearchState
from ioc_models.starts.scatter import Scatter

__all__ = [
    "Branches",
    "ClosedForm",
    "EqualShares",
    "Frequencies",
    "Locations",
    "Magnitudes",
    "Plateaus",
    "Retethered",
    "Scatter",
    "SearchState",
]
