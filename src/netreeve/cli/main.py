"""The `netreeve` command."""

import atexit
import gc
import importlib
import os
import pkgutil
import signal
import sys

import typer

from netreeve.cli import commands
from netreeve.cli.output import clean
from netreeve.model.errors import InputError


def application() -> typer.Typer:
    app = typer.Typer(
        help="Find floods in flow exports, and stop them with the narrowest rules. Every change is rehearsed first.",
        no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None,
    )  # fmt: skip
    for module in pkgutil.iter_modules(commands.__path__):
        importlib.import_module(f"{commands.__name__}.{module.name}").register(app)

    @app.command()
    def version() -> None:
        """Print the version."""
        from importlib import metadata

        print(metadata.version("netreeve"))

    return app


def main() -> None:
    # Our matrices are small, and idle BLAS threads spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make some 100,000 objects that all stay. Searching them for garbage, early and at exit, finds none.
    gc.set_threshold(20_000, 2, 5)
    atexit.register(gc.freeze)
    try:
        application()()
    except InputError as error:
        print(f"netreeve: {clean(str(error))}", file=sys.stderr)
        sys.exit(1)
    except BrokenPipeError:
        os._exit(128 + signal.SIGPIPE)
