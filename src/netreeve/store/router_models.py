"""Each router's model, the one before it, and the operator's answers: a file a router."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from netreeve.decide.learner.model import Model
from netreeve.model.examples import Examples
from netreeve.store.models import DamagedError, as_arrays, from_arrays, read_arrays, write_arrays


class Kept(NamedTuple):
    model: Model | None
    previous: Model | None
    answers: Examples


def save(path: Path, kept: Kept) -> None:
    answers = kept.answers
    arrays = {"names": np.array(answers.names), "answers": answers.values, "labels": answers.labels}
    for prefix, model in (("model-", kept.model), ("previous-", kept.previous)):
        arrays |= as_arrays(model, prefix) if model else {}
    path.parent.mkdir(mode=0o700, exist_ok=True)
    write_arrays(path, arrays)


def load(path: Path) -> Kept:
    arrays = read_arrays(path)
    model, previous = (from_arrays(path, arrays, p) if f"{p}card" in arrays else None for p in ("model-", "previous-"))
    try:
        names, values, labels = arrays["names"], arrays["answers"], arrays["labels"]
        if names.dtype.kind != "U" or names.ndim != 1 or values.dtype != np.float32 or labels.dtype != np.int8:
            raise ValueError
        names.tobytes().decode("utf-32")  # numpy takes any 32 bits for a character
        return Kept(model, previous, Examples.of(names.tolist(), values.reshape(-1, len(names)), labels))
    except (KeyError, ValueError):
        raise DamagedError(path) from None
