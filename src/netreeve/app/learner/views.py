"""What the API shows of the learner. Light, since every daemon imports it."""

from typing import Annotated

from msgspec import Meta, Struct


class Trouble(Struct):
    kind: str
    interface: str
    message: str


class ModelView(Struct):
    kind: str
    features: list[str]
    threshold: float
    recall: float | None  # both on held-back rows of the baseline set
    false_positives: float | None


class RouterView(Struct):
    name: str
    protocol: str
    problem: str | None
    sampled_at: float | None
    samples: int
    usual_pps: int | None
    flood: Trouble | None
    health: list[Trouble]
    model: ModelView | None
    can_roll_back: bool
    noted: dict[str, int]


class InterfaceView(Struct):
    name: str
    sensors: dict[str, float]  # counters as rates a second


class Question(Struct):
    id: str
    router: str
    interface: str
    at: float
    flagged: bool
    seen: str


class Answer(Struct, forbid_unknown_fields=True):
    attack: bool


class ShutdownOrder(Struct, forbid_unknown_fields=True):
    interface: Annotated[str, Meta(max_length=200)]
    seconds: Annotated[float, Meta(ge=1, le=7 * 86400)] = 900
