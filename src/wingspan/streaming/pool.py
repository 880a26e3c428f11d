"""Streams that join, leave and advance independently, yet are computed in one batch."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from wingspan.errors import DataError, OptionError
from wingspan.streaming.engine import Engine
from wingspan.streaming.frames import joined, read_chunk
from wingspan.streaming.program import Answer, Array, Port, Program, nest
from wingspan.streaming.snapshots import Snapshots


class Pool:
    """Up to `program.streams` streams, each known by its place in the example's batch.

    A stream's chunks and answers have a batch axis of size 1. `threads` and `device` are as for a
    `Streamer`. Use each pool from one thread at a time.
    """

    def __init__(self, program: Program, *, threads: int = 1, device: str = "cpu") -> None:
        if program.entangled:
            raise OptionError(
                f"The compiler cannot tell that {program.entangled} keeps the entries of the batch "
                "apart. Convert with a batch of one, and give each stream a Streamer of its own."
            )
        self.program, self._engine = program, Engine(program, threads, device)
        self._ports = [_for_one_stream(port, program.streams) for port in program.ports]
        self._waiting: dict[int, list[Array]] = {}  # Each stream's frames since its last tick.

    @property
    def streams(self) -> list[int]:
        """The places that are taken."""
        return sorted(self._waiting)

    def join(self, state: bytes | None = None, *, place: int | None = None) -> int:
        """Start a stream, or resume a `snapshot`, at `place` or the first free one. Return it."""
        free = [n for n in range(self.program.streams) if n not in self._waiting]
        if not free or (place is not None and place not in free):
            raise OptionError(
                f"The free places in the pool are {free}. Let a stream leave, or convert with a "
                "larger batch."
            )
        place, lead = free[0] if place is None else place, self._engine.lead
        self._engine.restart(np.arange(self.program.streams) == place, -lead)
        count, frames = np.array([lead], np.int64), self._blank_frames()
        if state is not None:
            self._snapshots.read(state, [count, *frames, *self._state(place)])
        self._waiting[place] = [item[: count[0]] for item in frames]
        return place

    def leave(self, place: int) -> None:
        """End a stream, and free its place."""
        del self._waiting[self._taken(place)]

    def snapshot(self, place: int) -> bytes:
        """The state of one stream, for `join` in this or another pool of the same program."""
        waiting, frames = self._waiting[self._taken(place)], self._blank_frames()
        for padded, item in zip(frames, waiting, strict=True):
            padded[: len(item)] = item
        count = np.array([len(waiting[0])], np.int64)
        return self._snapshots.write([count, *frames, *self._state(place)])

    def feed(self, chunks: Mapping[int, Any]) -> dict[int, Any]:
        """Take a chunk of any length for each of some streams, and give what `Streamer.feed` would.

        For a stream whose chunk is bad, the result is the `DataError`, and no frame of it is taken.
        """
        if not isinstance(chunks, Mapping):
            raise OptionError("Pass a dict that has a chunk for each stream's place.")
        results: dict[int, Any] = dict.fromkeys(map(self._taken, chunks))
        frames = {}
        for place, chunk in chunks.items():
            try:
                frames[place] = self._after_waiting(place, read_chunk(chunk, self._ports))
            except DataError as error:
                results[place] = error
        try:
            return results | self._advance(frames)
        except DataError:  # The model itself failed, so find out on which streams.
            for place, given in frames.items():
                try:
                    results |= self._advance({place: given})
                except DataError as error:
                    results[place] = error
        return results

    @cached_property
    def _snapshots(self) -> Snapshots:
        return Snapshots(self.program, "one stream in a pool")

    def _taken(self, place: int) -> int:
        if place not in self._waiting:
            raise OptionError(f"There is no stream at place {place!r}. Call join() first.")
        return place

    def _blank_frames(self) -> list[Array]:
        return [np.zeros((self.program.plan.stride, *p.shape), p.dtype) for p in self._ports]

    def _state(self, place: int) -> list[Array]:
        histories = (history[:, place] for history in self._engine.histories())
        return [self._engine.memory.age[place : place + 1], *histories]

    def _after_waiting(self, place: int, new: list[Array]) -> list[Array]:
        frames = [np.concatenate(pair) for pair in zip(self._waiting[place], new, strict=True)]
        self._engine.check_room(int(self._engine.memory.age[place]) + len(frames[0]))
        return frames

    def _advance(self, frames: dict[int, list[Array]]) -> dict[int, Any]:
        """Run all whole ticks, the streams that have them together. On failure nothing changes."""
        engine, stride = self._engine, self.program.plan.stride
        ages, done = engine.memory.age.tolist(), 0
        ticks = {place: len(given[0]) // stride for place, given in frames.items()}
        runs: dict[int, list[list[Array]]] = {place: [] for place in frames}
        stops = sorted(set(ticks.values()))
        # A single tick that fails changes nothing by itself.
        with engine.undone_on_failure() if stops[-1:] > [1] else nullcontext():
            for stop in stops:
                part = slice(done * stride, stop * stride)
                moving = {p: [x[part] for x in frames[p]] for p in frames if ticks[p] >= stop}
                stacks, done = self._run(moving), stop
                for place in moving:
                    runs[place].append(stacks)
        for place, given in frames.items():
            self._waiting[place] = [item[ticks[place] * stride :].copy() for item in given]
        return {p: self._answers(p, runs[p], ages[p], ticks[p]) for p in frames}

    def _answers(self, place: int, runs: list[list[Array]], age: int, ticks: int) -> Any:
        """One stream's part of the answers to some ticks, which it began at a given age."""
        program, outputs = self.program, []
        for answer, stacks in zip(program.answers, zip(*runs, strict=True), strict=True):
            stack = np.concatenate([_of_stream(x, answer, place, program.streams) for x in stacks])
            due = max(ticks - self._engine.ticks_before(program.opens(answer), age), 0)
            outputs.append(
                joined(stack[len(stack) - due :], replace(answer, shape=stack.shape[1:]))
            )
        return nest(program.structure, outputs)

    def _run(self, frames: dict[int, list[Array]]) -> list[Array]:
        """Run equally many ticks for some streams."""
        count, batch = len(next(iter(frames.values()))[0]), []
        for index, port in enumerate(self.program.ports):
            batch.append(np.zeros((count, *port.shape), port.dtype))
            for place, given in frames.items():
                lane = (slice(None),) * (1 + _frame_batch_axis(port)) + (slice(place, place + 1),)
                batch[-1][lane if self.program.streams > 1 else ...] = given[index]
        if not count:
            return self._engine.run(batch)
        with self._engine.only(np.isin(np.arange(self.program.streams), list(frames))):
            return self._engine.run(batch)


def _frame_batch_axis(port: Port) -> int:
    axis = port.batch_axis or 0
    return axis - 1 if port.rate == 1 and axis > (port.time_axis or 0) else axis


def _for_one_stream(port: Port, streams: int) -> Port:
    axis = _frame_batch_axis(port)
    shape = (*port.shape[:axis], 1, *port.shape[axis + 1 :])
    return replace(port, shape=shape) if streams > 1 else port


def _of_stream(stack: Array, answer: Answer, place: int, streams: int) -> Array:
    """One stream's part of stacked answers."""
    if answer.batch_axis is None:
        return stack
    shape = list(stack.shape)
    shape[1 + answer.batch_axis] //= streams
    return stack.reshape(stack.size // (streams * answer.lane), streams, answer.lane)[
        :, place
    ].reshape(shape)
