"""The demo."""

from typing import Annotated

import typer

from netreeve.cli.output import Json, clean, print_json


def demo(
    headless: Annotated[
        bool, typer.Option("--headless", help="Tell the story in the terminal, quickly, and exit.")
    ] = False,
    approve: Annotated[bool, typer.Option("--approve", help="Let flood rules wait for your approval.")] = False,
    pause: Annotated[float, typer.Option(min=0, max=600, help="Seconds between the acts.")] = 10,
    port: Annotated[int, typer.Option(min=0, max=65535, help="Of the console; 0 takes a free one.")] = 0,
    as_json: Json = False,
) -> None:
    """Run the real daemon against a made-up city ISP on loopback. It needs no root and changes nothing."""
    import asyncio
    import contextlib
    import signal
    import sys
    import tempfile
    import time
    from pathlib import Path

    print("Starting. The first time, compiling takes about a minute.", file=sys.stderr)
    from netreeve.app.daemon import running
    from netreeve.app.operations import Operations
    from netreeve.app.places import token_file
    from netreeve.app.settings import load
    from netreeve.lab.demo.plan import write_settings
    from netreeve.lab.demo.story import staged
    from netreeve.web.server import serving

    async def play(config: Path) -> None:
        def tell(act: str, text: str) -> None:
            if as_json:
                print_json({"event": "story", "act": act, "text": text})
            else:
                print(f"{time.monotonic() - began:5.1f} s  {act:8} {clean(text)}", flush=True)

        task = asyncio.current_task()
        assert task
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
        async with running(load(config)) as daemon, staged(daemon, config, tell, 0 if headless else pause) as story:
            began = time.monotonic()
            if headless:
                await story.at_once()
                return
            async with serving(Operations(daemon)) as url:
                address = f"{url}/sign-in#token={token_file(daemon.state, 'operator').read_text().strip()}"
                if as_json:
                    print_json({"event": "ready", "console": address, "state": str(daemon.state)})
                else:
                    print(f"\nOpen the console: {address}\nCtrl-C ends the demo.\n", flush=True)
                await story.one_by_one()
                await asyncio.Event().wait()

    ended_by_hand = contextlib.suppress(KeyboardInterrupt, asyncio.CancelledError)
    with tempfile.TemporaryDirectory(prefix="netreeve-demo-") as folder, ended_by_hand:
        asyncio.run(play(write_settings(Path(folder), port, approve)))


def register(app: typer.Typer) -> None:
    app.command()(demo)
