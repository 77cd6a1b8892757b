"""What detection has learned: baselines with samples of normal traffic, and the exporters' templates."""

import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import msgspec
import numpy as np

from netreeve.model.errors import InputError
from netreeve.model.kernel import Array
from netreeve.store.files import check_format, replacing

FORMAT = 1
T = TypeVar("T")


def write_baselines(out: BinaryIO, arrays: Mapping[str, Array]) -> None:
    contents: dict[str, Any] = {"format": np.array(FORMAT), **arrays}
    np.savez(out, allow_pickle=False, **contents)


def read_baselines(source: BinaryIO, name: Path) -> dict[str, Array]:
    with np.load(source, allow_pickle=False) as saved:
        check_format(name, int(saved["format"]), FORMAT)
        return dict(saved)


class Learned:
    def __init__(self, folder: Path, warn: Callable[[str], None]) -> None:
        self._baselines, self._templates, self._warn = folder / "baselines.npz", folder / "templates.json", warn

    def save_baselines(self, arrays: Mapping[str, Array]) -> None:
        with replacing(self._baselines) as out:
            write_baselines(out, arrays)

    def load_baselines(self) -> dict[str, Array] | None:
        def load(path: Path) -> dict[str, Array]:
            with path.open("rb") as source:
                return read_baselines(source, path)

        return self._load(self._baselines, load)

    def save_templates(self, encoded: bytes) -> None:
        with replacing(self._templates) as out:
            out.write(msgspec.json.encode({"format": FORMAT, "exporters": msgspec.Raw(encoded)}))

    def load_templates(self, kind: type[T]) -> list[T]:
        def load(path: Path) -> list[T]:
            saved = msgspec.json.decode(path.read_bytes(), type=dict[str, msgspec.Raw])
            check_format(path, msgspec.json.decode(saved["format"], type=int), FORMAT)
            return msgspec.json.decode(saved["exporters"], type=list[kind])  # type: ignore[valid-type]

        return self._load(self._templates, load) or []

    def _load(self, path: Path, load: Callable[[Path], T]) -> T | None:
        """A damaged file is set aside, not overwritten: protection must start without it."""
        try:
            return load(path)
        except FileNotFoundError:
            return None
        except InputError:
            raise
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile, msgspec.DecodeError):
            self._warn(f"{path} is damaged; it was moved to {path.rename(f'{path}.damaged').name} and is learned anew")
            return None
