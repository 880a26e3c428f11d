"""For each kind of data that streams, its live run and the graph of its step."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import NamedTuple

from wingspan.arrays import Floats, Inputs
from wingspan.data.kinds import AUDIO, SERIES, VIDEO
from wingspan.errors import OptionError
from wingspan.model.content import Content
from wingspan.model.live import Live


class _Streaming(NamedTuple):
    """Both are imported only when they are used."""

    live: str
    step: str


_KINDS = {
    SERIES.name: _Streaming("live_series:LiveSeries", "export.recordings:streaming_graph"),
    VIDEO.name: _Streaming("live_video:LiveVideo", "export.recordings:streaming_graph"),
    AUDIO.name: _Streaming("live_sound:LiveSound", "export.sounds:sound_step_graph"),
}


def start_live_run(content: Content, run: Callable[[Inputs], Floats]) -> Live:
    """A model without a streaming program is `run` on each window."""
    start: Callable[..., Live] = resolve_name(f"wingspan.model.{_streaming(content).live}")
    return start(content) if content.program else start(content, run)


def step_graph(content: Content) -> bytes:
    return bytes(resolve_name(f"wingspan.model.{_streaming(content).step}")(content))


def _streaming(content: Content) -> _Streaming:
    if content.schema.kind not in _KINDS:
        raise OptionError(
            "Only models of sensor recordings, video or sound stream, and this one is for "
            f"{content.schema.kind} data. Use `predict`."
        )
    return _KINDS[content.schema.kind]
