"""Checks what a caller passes as frames, and shapes the answers that go back."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from wingspan.errors import DataError, OptionError
from wingspan.streaming.program import Answer, Array, Port


def for_each_input(given: Any, ports: Sequence[Port]) -> Sequence[Any]:
    """One value for each input that has a time axis, from a value, a tuple or a dict of them."""
    names = [port.name for port in ports]
    if isinstance(given, Mapping) and all(names):
        if set(given) != set(names):
            raise DataError(
                f"Pass just the inputs that have a time axis, {names}, not {list(given)}."
            )
        return [given[name] for name in names]
    if len(ports) == 1:
        return [given]
    if not isinstance(given, tuple | list) or len(given) != len(ports):
        raise DataError(
            f"The model has {len(ports)} inputs with a time axis. Pass a tuple of them."
        )
    return given


def as_numbers(given: Any, dtype: str) -> Array:
    """An array, tensor or list as an array of the model's type."""
    if type(given) is np.ndarray and given.dtype == dtype:
        return given
    if hasattr(given, "detach"):  # A tensor, known without importing torch.
        given = given.detach().cpu()
        given = given.float() if str(given.dtype) == "torch.bfloat16" else given  # NumPy lacks it.
    try:
        array = np.asarray(given)
    except (TypeError, ValueError, RuntimeError) as error:
        raise DataError(
            f"A frame must be an array of numbers, with no constant input beside it ({error})."
        ) from error
    if array.dtype.kind not in "biuf":
        raise DataError(f"A frame must be an array of numbers, not of {array.dtype}.")
    with np.errstate(over="ignore", invalid="ignore"):
        converted = array.astype(dtype, copy=False)
    if converted.dtype.kind != "f" and not np.array_equal(converted, array):
        raise DataError(f"The model takes {dtype}, which cannot hold this frame's values.")
    return converted


def check_values(frames: Array, port: Port) -> None:
    """Refuse frames, with time first, of which one holds a value that the model cannot take."""
    if port.vocabulary:
        good = (frames >= -port.vocabulary) & (frames < port.vocabulary)
        fault = f"an index beyond the model's embedding, which has {port.vocabulary} rows"
    else:
        good = np.isfinite(frames)
        fault = (
            f"NaN, infinity or a number too large for {port.dtype}. Fill it in, or skip the frame"
        )
    if b"\0" in good.tobytes():  # A search of bytes is several times quicker than `all`.
        which = f"Frame {np.argwhere(~good)[0, 0]}" if len(frames) > 1 else "The frame"
        raise DataError(f"{which} holds {fault}.")


def read_chunk(given: Any, ports: Sequence[Port]) -> list[Array]:
    """Each input's frames, time first, from chunks that have the time axis in place."""
    found = []
    for value, port in zip(for_each_input(given, ports), ports, strict=True):
        if port.time_axis is None:
            raise OptionError(
                "This streamer's file does not record its time axes. Use steps(), or convert the "
                "module again."
            )
        clip = as_numbers(value, port.dtype)
        length = clip.shape[port.time_axis] if port.time_axis < clip.ndim else 0
        if clip.shape != port.clip_shape(length // port.rate):
            size = f"a multiple of {port.rate}" if port.rate > 1 else "any"
            shape = port.clip_shape(1)
            wanted = (*shape[: port.time_axis], size, *shape[port.time_axis + 1 :])
            raise DataError(f"A chunk must have the shape {wanted}, not {clip.shape}.")
        found.append(port.as_frames(clip))
    return checked(found, ports)


def checked(frames: list[Array], ports: Sequence[Port]) -> list[Array]:
    """Each input's frames, once they are known to be sound and to cover the same time."""
    for item, port in zip(frames, ports, strict=True):
        if len(item) != len(frames[0]):
            raise DataError(
                f"The inputs must cover the same time, but hold {[*map(len, frames)]} frames."
            )
        check_values(item, port)
    return frames


def joined(stack: Array, answer: Answer) -> Array:
    """One output's answers of successive ticks, as `feed` gives them."""
    return stack.transpose(answer.joined_order).reshape(answer.joined_shape(len(stack)))


def blank(stack: Array, answer: Answer, missing: Array) -> None:
    """Wipe stacked answers where `missing`, of shape (ticks, streams), is True."""
    if answer.lane and missing.any():
        lanes = stack.reshape(len(stack), -1, missing.shape[1], answer.lane).swapaxes(1, 2)
        lanes[missing] = np.nan if stack.dtype.kind == "f" else 0
