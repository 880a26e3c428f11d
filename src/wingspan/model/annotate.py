"""A copy of a video with the model's answers drawn on it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from wingspan import files
from wingspan.errors import OptionError

_FORMATS = {".mp4": "mp4", ".mov": "mov", ".mkv": "matroska"}
_TICK = Fraction(1, 1000)

Draw = Callable[[np.ndarray, float, Mapping[str, Any]], None]


@contextmanager
def annotated_copy(path: files.StrPath, rate: float) -> Iterator[Draw]:
    """Gives a function of a frame's pixels, its time and its answer."""
    form = _FORMATS.get(Path(path).suffix.lower())
    if form is None:
        raise OptionError(f"--annotate {path}: the name must end in {', '.join(_FORMATS)}.")
    with files.atomic_write(path) as raw, av.open(raw, "w", format=form) as container:
        stream: Any = container.add_stream(
            "libx264", Fraction(rate).limit_denominator(1001), {"preset": "veryfast"}
        )
        stream.codec_context.time_base, latest = _TICK, -1

        def draw(pixels: np.ndarray, time: float, answer: Mapping[str, Any]) -> None:
            nonlocal latest
            if latest < 0:  # H.264 takes even sides only.
                stream.height, stream.width = (side + side % 2 for side in pixels.shape[:2])
            frame = av.VideoFrame.from_ndarray(_captioned(pixels, answer), format="rgb24")
            latest = max(latest + 1, round(time / _TICK))
            frame.pts, frame.time_base = latest, _TICK
            container.mux(stream.encode(frame))

        yield draw
        container.mux(stream.encode())


def _captioned(pixels: np.ndarray, answer: Mapping[str, Any]) -> np.ndarray:
    said = answer["prediction"]
    if "proba" in answer:
        text = f"{said} {answer['proba'][said]:.0%}"
    else:
        text = ", ".join(f"{v:.4g}" for v in (said.values() if isinstance(said, dict) else [said]))
    image = Image.fromarray(pixels)
    canvas, size = ImageDraw.Draw(image), max(11, image.height // 16)
    font = ImageFont.load_default(size)
    _, _, right, bottom = canvas.textbbox((size // 3, size // 6), text, font)
    canvas.rectangle((0, 0, right + size // 3, max(bottom, 1.3 * size)), fill="black")
    canvas.text((size // 3, size // 6), text, "white", font)
    return np.asarray(image)
