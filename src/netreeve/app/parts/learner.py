"""The `[learner]` table: router counters, and the models that watch them."""

from netreeve.app.learner.settings import LearnerSettings
from netreeve.app.part import Host, Part

Settings = LearnerSettings


def build(settings: LearnerSettings, host: Host) -> Part:
    from netreeve.app.learner.part import Learner

    return Learner(settings, host)
