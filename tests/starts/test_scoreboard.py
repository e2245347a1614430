"""Hard problems of the scoreboard, as rates over seeds."""

import pytest

from studies.scoreboard.__main__ import run

KINDS = {
    "hidden states": ["crane", "motor", "two_arms"],
    "limits": ["pendulum", "infusion", "batch_reactor"],
    "locations": ["pedestrian", "relay", "double_step"],
    "static": ["household", "dispatch", "reformer"],
}


@pytest.mark.parametrize("names", KINDS.values(), ids=list(KINDS))
def test_nearly_all_fits_are_right_and_no_wrong_one_is_explained(names):
    runs = [run("known", name, seed) for name in names for seed in range(20, 22)]
    assert len([each for each in runs if not each["right"]]) <= 1
    assert not [each for each in runs if each.get("wrong but explained")]
