"""Topology and demand files. The format is told from the content."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from netreeve.model.errors import InputError
from netreeve.observe.table_files import opened
from netreeve.observe.topologies import benchmarks, graph_files, link_lists
from netreeve.observe.topologies.benchmarks import Network
from netreeve.observe.topologies.rfc8345 import from_rfc8345
from netreeve.twin.topology import Topology

__all__ = ["Network", "from_rfc8345", "read_network", "read_topology", "start_of", "text_of"]

MOST_BYTES = 256 << 20


@contextmanager
def text_of(path: Path) -> Iterator[str]:
    """Errors within name the file."""
    with opened(path) as stream:
        if len(raw := stream.read(MOST_BYTES + 1)) > MOST_BYTES:
            raise InputError(f"larger than {MOST_BYTES >> 20} MB")
        try:
            yield raw.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
        except UnicodeDecodeError:
            raise InputError("not UTF-8 text") from None
        except RecursionError:
            raise InputError("nested too deeply") from None


def start_of(text: str) -> str:
    return re.sub(r"(?m)^[ \t]*#.*", "", text[:20_000]).lstrip()


def read_topology(path: Path | str, directed: bool | None = None) -> Topology:
    """`directed` says whether the rows of a CSV link list are one-way, where the file does not."""
    return read_network(Path(path), directed).topology


def read_network(path: Path, directed: bool | None = None) -> Network:
    with text_of(path) as text:
        start = start_of(text)
        if re.match(r"(?i)NODES(\s+\d+)?\s*\n", start):
            return Network(benchmarks.repetita(text))
        if re.match(r"\d+[ \t]+\d+[ \t]+\d+\s*\n", start):
            return benchmarks.or_library(text)
        if start.startswith("Node_num:"):
            return Network(benchmarks.numbered_links(text))
        if start.startswith("<"):
            return Network(graph_files.graphml(text))
        if re.search(r"(?m)^[ \t]*graph\s*\[", start):
            return Network(graph_files.gml(text))
        if start.startswith("{") and not re.match(r"\{.*\}\s*\n\s*\{", start):
            return _json(text)
        if link_lists.is_hand_written(start, text):
            return Network(link_lists.hand_written(text))
        return Network(link_lists.table(text, directed))


def _json(text: str) -> Network:
    try:
        document = json.loads(text)
    except ValueError as error:
        raise InputError(f"not valid JSON: {error}") from None
    return graph_files.node_link(document) if "nodes" in document else Network(from_rfc8345(document))
