"""Flow tables to models and verdicts."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from netreeve.decide.learner import training
from netreeve.decide.learner.flow_features import flow_features, made_up_floods
from netreeve.decide.learner.model import Model
from netreeve.model.examples import UNLABELLED, Examples, joined
from netreeve.observe.labelled_flows import OTHER_ATTACK, read_table

Others = Literal["skip", "attack", "normal"]
Warn = Callable[[str], None]
KEPT_COLUMN, MADE_UP_ROWS = "column:", 3000


class Reading(NamedTuple):
    others: Others = "skip"  # what to make of attacks that are no floods
    distinct: bool = True
    ports: bool = True
    keep: Sequence[str] = ()


def kept_columns(model: Model) -> list[str]:
    return [name.removeprefix(KEPT_COLUMN) for name in model.card.features if name.startswith(KEPT_COLUMN)]


def labelled_rows(paths: Sequence[Path], reading: Reading, warn: Warn) -> Examples:
    parts, prints = [], []
    for path in paths:
        columns, labels, marks = read_table(path, True, reading.keep)
        other, blank = labels == OTHER_ATTACK, labels == UNLABELLED
        if reading.others == "skip" and other.any():
            warn(f"{path}: left out {other.sum():,} rows of attacks that are no floods; see --other-attacks")
        if blank.any():
            warn(f"{path}: left out {blank.sum():,} rows with no label")
        labels = np.where(other, {"skip": UNLABELLED, "attack": 1, "normal": 0}[reading.others], labels)
        usable = {name: values for name, values in columns.items() if reading.ports or name not in ("sport", "dport")}
        used = labels != UNLABELLED
        parts.append(flow_features(usable).labelled(labels)[used])
        prints.append((marks.astype(np.uint64) + labels.astype(np.uint64))[used])
    rows = joined(parts)
    if dropped := sorted({name for part in parts if len(part) for name in part.names} - set(rows.names)):
        warn(f"not every file allows these features, so none uses them: {', '.join(dropped)}")
    return rows[np.sort(np.unique(np.concatenate(prints), return_index=True)[1])] if reading.distinct else rows


def unlabelled_rows(path: Path, model: Model) -> Examples:
    return flow_features(read_table(path, False, kept_columns(model)).columns)


def warn_of_gaps(model: Model, rows: Examples, warn: Warn) -> None:
    if len(rows) and (lacking := [name for name in model.card.features if name not in rows.names]):
        warn(f"the table has no columns for {', '.join(lacking)}; the model judges without them, and less well")


def train_on_flows(rows: Examples, plan: training.Plan, inject: bool = True) -> training.Trained:
    training.check_classes(rows.labels)
    random, half = np.random.default_rng(plan.seed), training.MOST_ROWS // 2
    rows = training.thinned(rows, half, half, random)
    if inject:
        rows = joined([rows, made_up_floods(min(MADE_UP_ROWS, len(rows)), random).only(rows.names)])
    return training.train(rows, plan)
