"""Model files: a zip of plain arrays and one JSON card. Nothing in them is run."""

import zipfile
from pathlib import Path

import msgspec
import numpy as np

from netreeve.decide.learner.model import Card, Model
from netreeve.decide.learner.perceptron import Perceptron, Scale
from netreeve.decide.learner.trees import Trees
from netreeve.model.errors import InputError
from netreeve.model.kernel import Array
from netreeve.store.files import check_format, replacing

FORMAT, MOST_BYTES = 1, 512 << 20


def write_arrays(path: Path, arrays: dict[str, Array]) -> None:
    try:
        with replacing(path) as out:
            np.savez_compressed(out, allow_pickle=False, format=np.array(FORMAT), **arrays)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


class DamagedError(InputError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"{path}: not a netreeve model file, or a damaged one")


def read_arrays(path: Path) -> dict[str, Array]:
    try:
        source = path.open("rb")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    try:
        with source, zipfile.ZipFile(source) as archive:
            if sum(member.file_size for member in archive.infolist()) > MOST_BYTES or archive.testzip():
                raise DamagedError(path)
            names = archive.namelist()
            arrays = {
                Path(name).stem: np.lib.format.read_array(archive.open(name), allow_pickle=False) for name in names
            }
        found = int(arrays.pop("format"))
    except Exception:  # zipfile, zlib and numpy have a dozen ways to say so
        raise DamagedError(path) from None
    check_format(path, found, FORMAT)
    return arrays


def as_arrays(model: Model, prefix: str = "") -> dict[str, Array]:
    scorer = model.scorer
    if isinstance(scorer, Trees):
        arrays = scorer._asdict()
    else:
        arrays = scorer.scale._asdict() | {f"layer{depth}": layer for depth, layer in enumerate(scorer.layers)}
    arrays["card"] = np.frombuffer(msgspec.json.encode(model.card), np.uint8)
    return {prefix + name: array for name, array in arrays.items()}


def from_arrays(path: Path, arrays: dict[str, Array], prefix: str = "") -> Model:
    own = {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
    scorer: Trees | Perceptron
    try:
        card = msgspec.json.decode(own["card"].tobytes(), type=Card)
        if "nodes" in own:
            scorer = Trees(own["nodes"], own["roots"])
        else:
            depths = range(sum(name.startswith("layer") for name in own))
            scorer = Perceptron(Scale(own["centre"], own["spread"]), [own[f"layer{depth}"] for depth in depths])
    except (KeyError, ValueError, msgspec.DecodeError):
        raise DamagedError(path) from None
    if not (0 < card.threshold < 1 and len(card.usual) == len(card.features) and scorer.is_sound(len(card.features))):
        raise DamagedError(path)
    return Model(card, scorer)


def save(path: Path, model: Model) -> None:
    write_arrays(path, as_arrays(model))


def load(path: Path) -> Model:
    return from_arrays(path, read_arrays(path))
