"""The operator's limits on what may be changed."""

from typing import Annotated

from msgspec import Meta, Struct

Seconds = Annotated[float, Meta(ge=1, le=30 * 86400)]
Count = Annotated[int, Meta(ge=0, le=1_000_000)]


class Budget(Struct, frozen=True, forbid_unknown_fields=True):
    at_once: Count = 100
    per_minute: Count = 60


LARGER_BUDGETS = {"clients": Budget(5000, 1200), "services": Budget(10_000, 1200), "routing": Budget(1000, 600)}


class Policy(Struct, frozen=True, forbid_unknown_fields=True):
    max_harm: Annotated[float, Meta(ge=0, le=1)] = 0.02  # a discard that is expected to do more waits for approval
    lease: Seconds = 120
    approval_timeout: Seconds = 900
    unknown_cap: Seconds = 3600  # how long a change is renewed with no sign that it is needed
    hidden_hold: Seconds = 300  # how long a change that hides its own cause stays; doubled at each relapse
    allow_lasting: tuple[str, ...] = ()  # actuators whose changes would outlive a dead controller
    budgets: dict[str, Budget] = {}  # by engine

    def budget(self, engine: str) -> Budget:
        return self.budgets.get(engine) or LARGER_BUDGETS.get(engine) or Budget()
