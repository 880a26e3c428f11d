"""The runner: frames in, answers out."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from wingspan.errors import DataError, OptionError
from wingspan.files import StrPath, atomic_write, damaged, is_c_source, read_archive, write_archive
from wingspan.streaming.backend import RUN_ERRORS
from wingspan.streaming.engine import Engine
from wingspan.streaming.frames import (
    as_numbers,
    blank,
    check_values,
    checked,
    for_each_input,
    joined,
    read_chunk,
)
from wingspan.streaming.plan import Plan, Seconds
from wingspan.streaming.program import FORMAT_VERSION, Array, Program, nest
from wingspan.streaming.snapshots import Snapshots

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

    The streams of its batch take their frames together; `Pool` lets them move independently.
    `threads` is the number that ONNX Runtime may use within a step. `device` is "cpu" or "cuda".
    `Streamer(other.program)` is a fresh, independent streamer of the same model.
    """

    def __init__(self, program: Program, *, threads: int = 1, device: str = "cpu") -> None:
        self.program, self._ports = program, program.ports
        self._engine = Engine(program, threads, device)
        self._memory = self._engine.memory
        self._slot = self._engine.lead  # Where the next frame goes among those of a tick.
        self._stride, self._warmup = program.plan.stride, program.plan.warmup
        # Room to test a frame of the commonest kind without allocating.
        first = self._ports[0]
        self._plain = len(self._ports) == 1 and np.dtype(first.dtype).kind == "f"
        self._finite_bytes = bytearray(self._memory.frames[0][0].size)
        self._finite = np.frombuffer(self._finite_bytes, bool).reshape(first.shape)

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("A Streamer cannot be copied or pickled. Use Streamer(streamer.program).")

    @property
    def plan(self) -> Plan:
        return self.program.plan

    @property
    def ready(self) -> Array:
        """For each stream, whether it had warmed up at the latest answer and is not reset since."""
        return self._memory.age >= self._warmup

    def step(self, frame: Any) -> Any:
        """Take one frame. Return the module's output as arrays, or None if no answer is due.

        A frame has the example's shape without its time axis; several inputs come in a tuple or a
        dict. A bad frame raises DataError and changes nothing. While only some streams are warming
        up, their rows hold NaN (0 in an output of integers).
        """
        slot, engine, slots = self._slot, self._engine, self._memory.frames[0]
        if self._is_sound(frame, slots):
            slots[slot] = frame
        else:
            for slots, value in zip(self._memory.frames, self._read_frame(frame), strict=True):
                slots[slot] = value
        if engine.young:
            self._check_room(1)
        if slot + 1 < self._stride:
            self._slot = slot + 1
            return None
        engine.tick()
        self._slot, answers = 0, self._memory.answers
        if engine.young and min(self._memory.age.tolist()) < self._warmup:
            return self._answer([answer.copy() for answer in answers], self.ready)
        if self.program.structure == 0:
            return answers[0].copy()
        return nest(self.program.structure, [answer.copy() for answer in answers])

    def steps(self, frames: Any) -> list[Any]:
        """Take many frames, with time on the first axis, and return what `step` gives for each.

        If any frame is bad, none is taken.
        """
        arrays = []
        for value, port in zip(for_each_input(frames, self._ports), self._ports, strict=True):
            arrays.append(array := as_numbers(value, port.dtype))
            if array.ndim == 0 or array.shape[1:] != port.shape:
                raise DataError(
                    f"Frames must have the shape {('any', *port.shape)}, with time first, not "
                    f"{array.shape}."
                )
        self._check_room(len(checked(arrays, self._ports)[0]))
        return [
            self.step(frame if len(frame) > 1 else frame[0]) for frame in zip(*arrays, strict=True)
        ]

    def feed(self, chunk: Any) -> Any:
        """Take any number of frames, with the time axis in place, and compute them together.

        Under the "stream" contract, an output that has a time axis comes as its new positions along
        that axis, so that the results joined are the module's output on the whole recording. Any
        other output comes as the answers that fell due, stacked on a new first axis. Either may be
        empty. Several inputs come in a tuple or a dict. If any frame is bad, none is taken.
        """
        frames, engine, program = read_chunk(chunk, self._ports), self._engine, self.program
        ages = self._memory.age.copy() if engine.young else None
        self._check_room(len(frames[0]))
        if self._slot:
            pairs = zip(self._memory.frames, frames, strict=True)
            frames = [np.concatenate([slots[: self._slot], new]) for slots, new in pairs]
        stacks = engine.run(frames)
        self._slot = rest = len(frames[0]) % self._stride
        for slots, given in zip(self._memory.frames, frames, strict=True) if rest else ():
            slots[:rest] = given[-rest:]
        if ages is not None and min(ages.tolist()) < self._warmup:
            ticks = len(frames[0]) // self._stride
            ages = ages + self._stride * np.arange(ticks - len(stacks[0]) + 1, ticks + 1)[:, None]
            for index, answer in enumerate(program.answers):
                missing = ages < program.opens(answer)
                blank(stacks[index], answer, missing)
                stacks[index] = stacks[index][~missing.all(1)]
        return nest(program.structure, list(map(joined, stacks, program.answers)))

    def reset(self, streams: int | Iterable[int] | None = None) -> None:
        """Forget the past of all streams, or of those at the given places in the batch.

        Streams of one batch answer together. So a stream reset alone starts again at the next
        frame whose index is a multiple of `plan.stride`, and ignores frames until then.
        """
        chosen, lead = self._choose(streams), self._engine.lead
        if chosen.all():
            self._slot = lead
            for slots in self._memory.frames:
                slots[...] = 0
        self._engine.restart(chosen, -lead if self._slot <= lead else -lead - self._stride)

    def snapshot(self) -> bytes:
        """Give the state of all streams, for `restore` on any streamer of this program."""
        return self._snapshots.write([np.array([self._slot], np.int64), *self._state()])

    def restore(self, state: bytes) -> None:
        """Go on from where `snapshot` was taken."""
        slot = np.zeros(1, np.int64)
        self._snapshots.read(state, [slot, *self._state()])
        self._slot, self._engine.young = int(slot[0]), True

    def save(self, path: StrPath) -> None:
        """Write the program, without the state of its streams, to one file."""
        description, parts = self.program.pack()
        manifest = {"program": description, "seconds": self.plan.seconds}
        write_archive(path, _FORMAT, FORMAT_VERSION, manifest, parts)

    def export(self, path: StrPath, *, chunks: bool = False, int8: bool = False) -> list[str]:
        """Write a plain ONNX graph that takes a frame and its state and gives the next state.

        With `chunks=True` the graph does what `feed` does, for a chunk of any length.

        A path that ends in `.c` gets a step in C, with its header beside it, and `int8=True` then
        stores the weights as bytes. The result is what that step needs of flash, RAM and time.
        """
        if is_c_source(path):
            from wingspan.streaming.c_step import write_step

            if chunks:
                raise OptionError("C takes one frame at a time. Leave out `chunks`.")
            return write_step(self.program, path, int8)
        if int8:
            raise OptionError("`int8` applies only to C. Name a file that ends in .c.")
        from wingspan.streaming.portable import portable_graph
        from wingspan.streaming.portable_chunks import portable_chunk_graph

        graph = (portable_chunk_graph if chunks else portable_graph)(self.program)
        with atomic_write(path) as stream:
            stream.write(graph.SerializeToString())
        return []

    @cached_property
    def _snapshots(self) -> Snapshots:
        return Snapshots(self.program, "a streamer")

    def _state(self) -> list[Array]:
        return [self._memory.age, *self._memory.frames, *self._engine.histories()]

    def _is_sound(self, frame: Any, slots: Array) -> bool:
        """A quick test that passes a model's one frame if it needs no conversion and is finite."""
        if not (self._plain and type(frame) is np.ndarray and frame.dtype == slots.dtype):
            return False
        if frame.shape != self._finite.shape:
            return False
        np.isfinite(frame, self._finite)
        return 0 not in self._finite_bytes

    def _read_frame(self, given: Any) -> list[Array]:
        frames = []
        for value, port in zip(for_each_input(given, self._ports), self._ports, strict=True):
            frames.append(frame := as_numbers(value, port.dtype))
            if frame.shape != port.shape:
                raise DataError(
                    f"A frame must have the shape {port.shape}, which is the example's without "
                    f"its time axis, not {frame.shape}."
                )
            check_values(frame[None], port)
        return frames

    def _check_room(self, frames: int) -> None:
        if self.program.plan.limit:
            self._engine.check_room(max(self._memory.age.tolist()) + self._slot + frames)

    def _answer(self, answers: list[Array], ready: Array) -> Any:
        """The answers of a tick on which some stream is still warming up."""
        if not ready.any():
            return None
        for array, answer in zip(answers, self.program.answers, strict=True):
            blank(array[None], answer, ~ready[None])
        return nest(self.program.structure, answers)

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


class _StreamManifest(msgspec.Struct):
    program: dict[str, Any]
    seconds: tuple[Seconds, Seconds] | None = None


def load(path: StrPath, *, threads: int = 1, device: str = "cpu") -> Streamer:
    """Open a file written by `Streamer.save`. No code from the file is run."""
    content, parts = read_archive(path, _FORMAT, FORMAT_VERSION)
    try:
        manifest = msgspec.convert(content, _StreamManifest)
        program = Program.unpack(manifest.program, parts)
        program = replace(program, plan=replace(program.plan, seconds=manifest.seconds))
        return Streamer(program, threads=threads, device=device)
    except OptionError:
        raise
    except PROGRAM_ERRORS as error:
        raise damaged(path, error) from error
