"""The runner: frames in, answers out."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from wingspan.errors import DataError, OptionError
from wingspan.files import StrPath, atomic_write, damaged, read_archive, write_archive
from wingspan.streaming.engine import RUN_ERRORS, check_placement, open_ticks
from wingspan.streaming.memory import PHASES, Array, Memory
from wingspan.streaming.plan import Plan
from wingspan.streaming.program import FORMAT_VERSION, Program, nest

_FORMAT = "wingspan-streamer"

PROGRAM_ERRORS: tuple[type[Exception], ...] = (
    *RUN_ERRORS,
    ArithmeticError,
    LookupError,
    MemoryError,
    TypeError,
    ValueError,
)
"""What unpacking and opening a damaged program can raise."""


class Streamer:
    """A compiled model with the state of its streams. Use each from one thread at a time.

    `threads` is the number that ONNX Runtime may use within a step. `device` is "cpu" or "cuda".
    `Streamer(other.program)` is a fresh, independent streamer of the same model.
    """

    def __init__(self, program: Program, *, threads: int = 1, device: str = "cpu") -> None:
        check_placement(threads, device)
        self.program = program
        self._memory = memory = Memory(program)
        self._ticks = open_ticks(program, memory, threads, device)
        self._slots = [memory.frames[slot, ...] for slot in range(self.plan.stride)]
        self._finite_bytes = bytearray(self._slots[0].size)
        self._finite = np.frombuffer(self._finite_bytes, bool).reshape(program.frame.shape)
        self._starts = np.zeros(program.streams, np.int64)
        self._seen = self._phase = 0
        self._warming = True
        # A trial tick, so that a program that cannot run fails here and not in mid-stream.
        self._ticks[0]()
        self._answer()
        self.reset()

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("A Streamer cannot be copied or pickled. Use Streamer(streamer.program).")

    @property
    def plan(self) -> Plan:
        return self.program.plan

    @property
    def ready(self) -> Array:
        """For each stream, whether it had warmed up at the latest answer and is not reset since."""
        return self._memory.age >= self.plan.warmup

    def step(self, frame: Any) -> Any:
        """Take one frame. Return the module's output as arrays, or None if no answer is due.

        A frame has the example's shape without its time axis. A bad frame raises DataError and
        changes nothing. While only some streams are warming up, their rows hold NaN (0 in an
        output of integers).
        """
        plan = self.program.plan
        slot = (self._seen - plan.warmup) % plan.stride
        self._accept(frame, self._slots[slot])
        self._seen += 1
        if slot + 1 < plan.stride:
            return None
        if self._warming:
            return self._warm()
        self._tick()
        return self._answer()

    def steps(self, frames: Any) -> list[Any]:
        """Take many frames, with time on the first axis, and return what `step` gives for each.

        If any frame is bad, none is taken.
        """
        frames = _as_array(frames)
        if frames.ndim == 0 or frames.shape[1:] != self.program.frame.shape:
            raise DataError(
                f"Frames must have the shape {('any', *self.program.frame.shape)}, with time "
                f"first, not {frames.shape}."
            )
        trial = np.empty_like(self._slots[0])
        for index, frame in enumerate(frames):
            try:
                self._accept(frame, trial)
            except DataError as error:
                raise DataError(f"Frame {index}: {error}") from None
        return [self.step(frame) for frame in frames]

    def reset(self, streams: int | Iterable[int] | None = None) -> None:
        """Forget the past of all streams, or of those at the given places in the batch.

        Streams of one batch answer together. So a stream reset alone starts again at the next
        frame whose index is a multiple of `plan.stride`, and ignores frames until then.
        """
        chosen = self._choose(streams)
        if chosen.all():
            self._seen = self._phase = 0
            self._memory.frames[...] = 0
        self._starts[chosen] = self._seen + -self._seen % self.plan.stride
        self._memory.age[chosen] = 0
        for ring in self._memory.rings:
            self._memory.clear(ring, self._phase, chosen)
        self._warming = True

    def save(self, path: StrPath) -> None:
        """Write the program, without the state of its streams, to one file."""
        description, parts = self.program.pack()
        write_archive(path, _FORMAT, FORMAT_VERSION, {"program": description}, parts)

    def export(self, path: StrPath) -> None:
        """Write a plain ONNX graph that takes a frame and its state and gives the next state."""
        from wingspan.streaming.portable import portable_graph

        graph = portable_graph(self.program).SerializeToString()
        with atomic_write(path) as stream:
            stream.write(graph)

    def _accept(self, frame: Any, slot: Array) -> None:
        """Check `frame` and put it in `slot`, which nothing reads until the frame is counted."""
        if type(frame) is not np.ndarray or frame.dtype != slot.dtype:
            frame = _convert(_as_array(frame), slot.dtype)
        if frame.shape != slot.shape:
            raise DataError(
                f"A frame must have the shape {slot.shape}, which is the example's without its "
                f"time axis, not {frame.shape}."
            )
        np.isfinite(frame, self._finite)
        if 0 in self._finite_bytes:  # A search of bytes is several times quicker than `all`.
            raise DataError(
                f"The frame holds NaN, infinity or a number too large for {slot.dtype}. "
                "Fill it in, or skip the frame."
            )
        slot[...] = frame

    def _tick(self) -> None:
        phase = self._phase
        try:
            self._ticks[phase]()
        except RUN_ERRORS as error:  # An index beyond an embedding, say.
            self._seen -= 1
            raise DataError(
                "The model failed on this frame, or on one since its last answer; in that "
                f"case call reset(). {error}"
            ) from error
        for target, source in self._memory.phases[phase].copies:
            target[...] = source
        self._phase = (phase + 1) % PHASES

    def _answer(self) -> Any:
        structure, answers = self.program.structure, self._memory.answers
        if structure == 0:
            return answers[0].copy()
        return nest(structure, [answer.copy() for answer in answers])

    def _warm(self) -> Any:
        """A tick while some stream is young enough for its start to matter."""
        memory = self._memory
        np.subtract(self._seen, self._starts, out=memory.age)
        self._tick()
        youngest = int(memory.age.min())
        for ring in memory.rings:
            if youngest < ring.buffer.opens:
                memory.clear(ring, self._phase, memory.age < ring.buffer.opens)
        self._warming = youngest < self.program.settled
        if youngest < self.plan.warmup:
            if not self.ready.any():
                return None
            memory.blank(~self.ready)
        return self._answer()

    def _choose(self, streams: int | Iterable[int] | None) -> Array:
        count = self.program.streams
        if streams is None:
            return np.ones(count, bool)
        places = np.array(list(streams) if isinstance(streams, Iterable) else [streams])
        if places.size and places.dtype.kind not in "iu":
            raise OptionError(f"Streams are named by their places in the batch, not {streams!r}.")
        if self.program.entangled:
            raise OptionError(
                "These streams can only be reset together, with reset(): the compiler cannot tell "
                f"that {self.program.entangled} keeps the entries of the batch apart."
            )
        if ((places < 0) | (places >= count)).any():
            raise OptionError(f"There is no stream {streams}: they run from 0 to {count - 1}.")
        return np.isin(np.arange(count), places)


def load(path: StrPath, *, threads: int = 1, device: str = "cpu") -> Streamer:
    """Open a file written by `Streamer.save`. No code from the file is run."""
    manifest, parts = read_archive(path, _FORMAT, FORMAT_VERSION)
    try:
        return Streamer(Program.unpack(manifest["program"], parts), threads=threads, device=device)
    except OptionError:
        raise
    except PROGRAM_ERRORS as error:
        raise damaged(path, error) from error


def _as_array(frame: Any) -> Array:
    if hasattr(frame, "detach"):  # A tensor, known without importing torch.
        frame = frame.detach().cpu()
        frame = frame.float() if str(frame.dtype) == "torch.bfloat16" else frame  # NumPy lacks it.
    try:
        array = np.asarray(frame)
    except (TypeError, ValueError) as error:
        raise DataError(f"A frame must be an array of numbers ({error}).") from error
    if array.dtype.kind not in "biuf":
        raise DataError(f"A frame must be an array of numbers, not of {array.dtype}.")
    return array


def _convert(frame: Array, dtype: np.dtype[Any]) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        converted = frame.astype(dtype, copy=False)
    if dtype.kind != "f" and not np.array_equal(converted, frame):
        raise DataError(f"The model takes {dtype}, which cannot hold this frame's values.")
    return converted
