"""The limits on a request, the errors that it gets, and reading its body within those limits."""

import asyncio
import json
from dataclasses import dataclass
from typing import Any

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from wingspan.errors import OptionError

_BODY_SECONDS = 60


@dataclass(frozen=True)
class RequestLimits:
    """What the server takes. A request past a limit is refused before any work is done on it."""

    body: int = 32_000_000  # The bytes of one body, or of one message of a stream.
    rows: int = 10_000
    connections: int = 1000
    files: int = 64
    characters: int = 1_000_000  # Of all the texts in one request.
    pixels: int = 50_000_000  # Of one decoded image, volume or frame.
    frames: int = 20_000  # Of one clip.
    explained: int = 100  # The rows of one request for explanations.

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not (isinstance(value, int) and value >= 1):
                raise OptionError(f"The limit on {name} is a whole number above 0, not {value!r}.")


class RefusalError(Exception):
    """A request that gets this status, with the message as its `error`."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def check_limit(count: int, most: int, what: str) -> None:
    if count > most:
        raise RefusalError(413, f"The request has {count:,} {what}, past the limit of {most:,}.")


def json_response(content: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(content), status, media_type="application/json")


async def read_body(request: Request, limits: RequestLimits) -> bytes:
    """Read a body, and give up as soon as it is too large or has taken too long."""
    if request.headers.get("content-encoding", "identity") != "identity":
        raise RefusalError(415, "Content-Encoding is not supported. Send the body uncompressed.")
    check_limit(int(request.headers.get("content-length", 0)), limits.body, "bytes")
    parts, size = [], 0
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            async for part in request.stream():
                check_limit(size := size + len(part), limits.body, "bytes or more")
                parts.append(part)
    except TimeoutError:
        raise RefusalError(408, f"The body did not arrive within {_BODY_SECONDS} s.") from None
    return b"".join(parts)


def parse_json(text: bytes | str, what: str = "The body") -> Any:
    """Read JSON. Python's own reader is used, since many clients write NaN for a missing value."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise RefusalError(400, f"{what} is not JSON: {error}.") from None
