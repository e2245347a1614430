"""Ready models and bodies, built on the public declaration API alone."""

from ioc_models.library.arm import PlanarArm
from ioc_models.library.costs import movement_costs
from ioc_models.library.robot import Robot
from ioc_models.library.sharing import finger_sharing, muscle_sharing
from ioc_models.library.standing import StandingBody
from ioc_models.library.walking import walking

__all__ = ["PlanarArm", "Robot", "StandingBody", "finger_sharing", "movement_costs", "muscle_sharing", "walking"]
