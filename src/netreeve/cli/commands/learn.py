"""Train, use and measure a DDoS model on flow tables."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from netreeve.cli.output import Json, print_json, print_table, warn
from netreeve.model.errors import InputError

if TYPE_CHECKING:
    from netreeve.decide.learner.model import Merit

learn = typer.Typer(help="Train, use and measure a DDoS model on flow tables.", no_args_is_help=True)


class Methods(StrEnum):
    BEST = "best"
    PAPER = "paper"
    FOREST = "forest"
    EXTRA_TREES = "extra-trees"
    PERCEPTRON = "perceptron"


class Treatments(StrEnum):
    SKIP = "skip"
    ATTACK = "attack"
    NORMAL = "normal"


Files = Annotated[list[Path], typer.Argument(metavar="FILE...", help="CICFlowMeter, ToN_IoT, Zeek or NetFlow tables.")]
ModelFile = Annotated[Path, typer.Option("--model", metavar="PATH", help="The model file.")]
Method = Annotated[Methods, typer.Option(help="`best` measures the last three and keeps one.")]
Bound = Annotated[float, typer.Option(min=0, max=0.5, help="The share of held-back normal rows that may be flagged.")]
Others = Annotated[Treatments, typer.Option(help="What to make of attacks that are no floods, such as scans.")]
Ports = Annotated[bool, typer.Option(help="Use port numbers as features.")]
Distinct = Annotated[bool, typer.Option("--distinct/--all-rows", help="Count repeated rows once.")]
Seed = Annotated[int, typer.Option(min=0, max=2**31)]
MERIT = ("attacks", "normal", "recall", "false positives", "F1")


def _percent(rate: float | None) -> str | None:
    return None if rate is None else f"{rate:.2%}"


def _cells(merit: "Merit") -> tuple[object, ...]:
    return merit.attacks, merit.normal, *map(_percent, (merit.recall, merit.false_positives, merit.f1))


@learn.command()
def train(
    files: Files,
    model: ModelFile,
    method: Method = Methods.BEST,
    false_positives: Bound = 0.005,
    other_attacks: Others = Treatments.SKIP,
    ports: Ports = True,
    keep: Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="A further numeric column. Repeats.")] = None,
    inject: Annotated[bool, typer.Option(help="Add made-up floods, for vectors that the files lack.")] = True,
    seed: Seed = 1,
    as_json: Json = False,
) -> None:
    """Train a model on labelled tables."""
    from netreeve.app.flow_learning import Reading, labelled_rows, train_on_flows
    from netreeve.decide.learner.training import Plan
    from netreeve.store import models

    if model.is_dir():
        raise InputError(f"{model} is a folder; name a file for the model")
    if model.is_file() and model.stat().st_size:
        try:
            models.load(model)
        except InputError as error:
            raise InputError(f"{error}. It is not overwritten; remove it, or name another file") from None
    rows = labelled_rows(files, Reading(cast(Any, other_attacks.value), True, ports, keep or ()), warn)
    trained = train_on_flows(rows, Plan(cast(Any, method.value), false_positives, seed), inject)
    models.save(model, trained.model)
    if (flagged := trained.chosen.merit.false_positives or 0) > false_positives:
        warn(f"the model flags {flagged:.2%} of held-back normal rows, more than the {false_positives:.2%} asked for")
    if as_json:
        trials = [{"kind": t.kind, "threshold": t.threshold, "held_back": t.merit} for t in trained.trials]
        print_json({"model": trained.model.card, "rows": len(rows), "candidates": trials})
        return
    print_table(("candidate", *MERIT), ((trial.kind, *_cells(trial.merit)) for trial in trained.trials))
    print(f"Measured on held-back rows. Saved the {trained.chosen.kind} model to {model}.")


@learn.command()
def predict(
    file: Annotated[Path, typer.Argument(help="A table; it needs no labels.")], model: ModelFile, as_json: Json = False
) -> None:
    """Say of each row whether it is part of a flood."""
    from netreeve.app.flow_learning import unlabelled_rows, warn_of_gaps
    from netreeve.store import models

    loaded = models.load(model)
    rows = unlabelled_rows(file, loaded)
    warn_of_gaps(loaded, rows, warn)
    scores = loaded.score(rows)
    flags = scores > loaded.card.threshold
    if as_json:
        print_json({"attack": flags.tolist(), "score": scores.round(4).tolist(), "threshold": loaded.card.threshold})
        return
    print(f"{flags.sum():,} of {len(rows):,} rows are attacks. --json lists every row.")
    if len(first := flags.nonzero()[0][:10]):
        why = (", ".join(map(str, loaded.reasons(rows[row : row + 1]))) for row in first)
        print_table(("row", "score", "because"), zip(first + 1, scores[first].round(2), why, strict=True))


@learn.command()
def evaluate(
    files: Files,
    model: ModelFile,
    other_attacks: Others = Treatments.SKIP,
    distinct: Distinct = True,
    as_json: Json = False,
) -> None:
    """Measure a model on labelled tables, at its own threshold."""
    from netreeve.app.flow_learning import Reading, kept_columns, labelled_rows, warn_of_gaps
    from netreeve.decide.learner.model import merit
    from netreeve.store import models

    loaded = models.load(model)
    rows = labelled_rows(files, Reading(cast(Any, other_attacks.value), distinct, True, kept_columns(loaded)), warn)
    warn_of_gaps(loaded, rows, warn)
    measured = merit(loaded.flags(rows), rows.labels)
    if as_json:
        print_json(measured)
    else:
        print_table(MERIT, [_cells(measured)])


@learn.command()
def replay(
    files: Files,
    then: Annotated[list[Path], typer.Option(metavar="FILE", help="A table of the next network. Repeats.")],
    labels: Annotated[int, typer.Option(min=1, max=10_000, help="The most labels to ask for after a drift.")] = 200,
    batch: Annotated[int, typer.Option(min=50)] = 500,
    seeds: Annotated[int, typer.Option(min=1, max=100)] = 5,
    method: Method = Methods.BEST,
    other_attacks: Others = Treatments.SKIP,
    ports: Ports = True,
    seed: Seed = 1,
    as_json: Json = False,
) -> None:
    """Train on some tables, play others shuffled, and measure how the learner recovers."""
    from netreeve.app.flow_learning import Reading, labelled_rows
    from netreeve.decide.learner.training import Plan
    from netreeve.lab import drift_replay

    reading = Reading(cast(Any, other_attacks.value), True, ports)
    first, second = labelled_rows(files, reading, warn), labelled_rows(then, reading, warn)
    if not len(second):
        raise InputError("the tables of --then have no labelled rows")
    results = drift_replay.replay(first, second, Plan(cast(Any, method.value), seed=seed), seeds, labels, batch)
    if as_json:
        print_json({"strategies": results})
        return
    rows = ((r.strategy, r.labels, *map(_percent, (r.f1, r.false_positives, r.whole_f1))) for r in results)
    print_table(("labelling", "labels", "F1 after the last", "false positives", "F1 of the whole stream"), rows)


def register(app: typer.Typer) -> None:
    app.add_typer(learn, name="learn")
