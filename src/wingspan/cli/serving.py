"""The `serve` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def serve(
    models: Annotated[
        list[Path], Argument(metavar="MODEL...", help="Each is named by its file's stem.")
    ],
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Any but loopback needs a token.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", help="With 0, a free one is chosen.")] = 8000,
    token: Annotated[
        str | None,
        Option(metavar="TEXT", envvar="WINGSPAN_TOKEN", help="What requests must bear."),
    ] = None,
    allow_anyone: Annotated[
        bool, Option("--allow-anyone", help="Serve other machines without a token.")
    ] = False,
    max_body: Annotated[int, Option(metavar="BYTES", help="The largest request.")] = 32_000_000,
    max_rows: Annotated[int, Option(metavar="N", help="The most rows in a request.")] = 10_000,
    max_connections: Annotated[
        int, Option(metavar="N", help="The most requests and streams at once.")
    ] = 1000,
) -> None:
    """Answer over HTTP: predictions, explanations, forecasts and live streams."""
    from wingspan import serve as server

    limits = server.RequestLimits(max_body, max_rows, max_connections)
    server.serve(models, host, port, token=token, allow_anyone=allow_anyone, limits=limits)
