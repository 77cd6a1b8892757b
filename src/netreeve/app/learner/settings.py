"""The `[learner]` table."""

from collections import Counter
from typing import Annotated, Literal

from msgspec import Meta, Struct

from netreeve.model.paths import File
from netreeve.model.routers import Router


class LearnerSettings(Struct, frozen=True, forbid_unknown_fields=True):
    router: Annotated[tuple[Router, ...], Meta(max_length=10_000)] = ()
    interval: Annotated[float, Meta(ge=0.1, le=600)] = 10
    sensors: File | None = None
    method: Literal["best", "paper", "forest", "extra-trees", "perceptron"] = "best"
    false_positives: Annotated[float, Meta(ge=0, le=0.5)] = 0.005
    min_pps: Annotated[float, Meta(ge=1)] = 1000
    training_share: Annotated[float, Meta(gt=0, le=1)] = 0.2  # of one core

    def __post_init__(self) -> None:
        for name, count in Counter(router.name for router in self.router).most_common(1):
            if count > 1:
                raise ValueError(f"the router {name!r} is listed twice")
