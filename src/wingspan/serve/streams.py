"""A WebSocket on which each connection is a live stream: frames in, `stream`'s lines out."""

import asyncio
import io
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
from PIL import Image
from starlette.websockets import WebSocket, WebSocketDisconnect

from wingspan.data.media.decode import UNREADABLE
from wingspan.errors import DataError, WingspanError, collected_warnings
from wingspan.model.live import Answer, Live
from wingspan.serve.hosting import Registry
from wingspan.serve.requests import RefusalError, RequestLimits, check_limit, parse_json

_SHORT_MESSAGE = 2000  # A few samples of a sensor take less time than going to a thread does.
_POLICY = 1008  # The code with which a connection that cannot be served is closed.


@dataclass(frozen=True)
class StreamRoutes:
    registry: Registry
    limits: RequestLimits

    async def stream(self, socket: WebSocket) -> None:
        await socket.accept()
        with suppress(WebSocketDisconnect):
            try:
                hosted = self.registry.find(socket.path_params.get("name"))
                live = await asyncio.to_thread(hosted.model.stream)
            except (RefusalError, WingspanError) as error:
                await socket.send_text(_line({"error": str(error)}))
                await socket.close(_POLICY)
                return
            is_sensor, rate = bool(hosted.schema.input_columns), socket.query_params.get("rate")
            is_warm = False  # The first frame sets up the stream's state, which takes a while.
            while (message := await socket.receive())["type"] == "websocket.receive":
                text = message.get("text")
                given = message["bytes"] if text is None else text
                if is_sensor and is_warm and len(given) < _SHORT_MESSAGE:
                    lines = self._answer(live, given, rate)
                else:
                    lines = await asyncio.to_thread(self._answer, live, given, rate)
                is_warm = live.restarts > 0
                for line in lines:
                    await socket.send({"type": "websocket.send", "text": line})

    def _answer(self, live: Live, message: str | bytes, rate: str | None) -> list[str]:
        """Return a line for each answer. A bad frame gets an error, and the stream goes on."""
        answers: list[Answer] = []
        with collected_warnings() as warnings:
            try:
                if feed := getattr(live, "feed", None):
                    answers = feed(_sound(message, rate))
                else:
                    for frame in self._frames(live, message):
                        answers.append(live.step(frame))
            except (RefusalError, WingspanError, UnicodeError) as error:
                answers.append({"error": str(error)})
        if warnings and answers:
            answers[-1] = answers[-1] | {"warnings": warnings}
        return list(map(_line, answers))

    def _frames(self, live: Live, message: str | bytes) -> list[Any]:
        if not live.content.schema.input_columns:
            return [self._picture(message)]
        given = parse_json(message, "The message")
        is_several = isinstance(given, list) and given and isinstance(given[0], list | dict)
        frames: list[Any] = given if is_several else [given]
        check_limit(len(frames), self.limits.rows, "frames")
        return frames

    def _picture(self, message: str | bytes) -> Image.Image:
        if isinstance(message, str):
            raise DataError("Send each frame as a binary message that holds a JPEG or PNG file.")
        try:
            image = Image.open(io.BytesIO(message), formats=["JPEG", "PNG", "WEBP", "BMP"])
            check_limit(image.width * image.height, self.limits.pixels, "pixels")
            return image.convert("RGB")
        except UNREADABLE as error:
            raise DataError("The frame cannot be read as a JPEG or PNG file.") from error


def _sound(message: str | bytes, rate: str | None) -> object:
    """Read 16-bit samples, or a JSON list of samples from -1 to 1."""
    try:
        if isinstance(message, bytes):
            samples = np.frombuffer(message, "<i2")
        else:
            samples = np.array(parse_json(message, "The message"), np.float32)
        return samples if rate is None else (samples, int(rate))
    except (TypeError, ValueError, OverflowError) as error:
        raise DataError(
            "Send 16-bit samples or a JSON list of numbers, and give `rate` as a whole number."
        ) from error


def _line(answer: Answer) -> str:
    return msgspec.json.encode(answer).decode()
