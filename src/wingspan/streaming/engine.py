"""Advances all streams of a program together, by one tick or by many."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from wingspan.errors import DataError
from wingspan.streaming import backend
from wingspan.streaming.memory import PHASES, Memory
from wingspan.streaming.program import AGE, Array, Program, frames_name

# The chunk graph copies every buffer and computes its sizes, which fewer ticks do not repay.
_LEAST_TICKS = 4
# A chunk may always have this many ticks, and as many as the window has. That bounds its memory.
_MOST_TICKS = 64
_MOST_OPERATIONS = 2**29
_CHUNK_ERRORS: tuple[type[Exception], ...] = (*backend.RUN_ERRORS, ValueError)


class Engine:
    """The state of a program's streams. `memory.age` holds each stream's age at the latest tick."""

    def __init__(self, program: Program, threads: int, device: str) -> None:
        backend.check_placement(threads, device)
        self.program, self.memory = program, Memory(program)
        self._placement, self._phase = (threads, device), 0
        self._ticks = backend.open_ticks(program, self.memory, threads, device)
        plan = program.plan
        self.lead = -plan.warmup % plan.stride
        """How many of the frames of a stream's first tick lie before its start."""
        self.young = True
        """Whether some stream's age may still matter. Otherwise the ages are not kept up."""
        cheap = _MOST_OPERATIONS // max(plan.operations_after, 1)
        self._most_ticks = max(plan.window // plan.stride, _MOST_TICKS, min(cheap, 4 * _MOST_TICKS))
        # A trial tick, so that a program that cannot run fails here and not in mid-stream.
        self._ticks[0]()
        self.restart(np.ones(program.streams, bool), -self.lead)

    def restart(self, streams: Array, age: int) -> None:
        """Forget the past of the streams marked True, and give them an age of 0 or less."""
        self.memory.age[streams], self.young = age, True
        for history in self.histories():
            history[:, streams] = 0

    def histories(self) -> list[Array]:
        """Views of all state but the ages, with the streams on the middle axis."""
        return [self.memory.by_stream(ring, self._phase) for ring in self.memory.rings]

    @contextmanager
    def only(self, streams: Array) -> Iterator[None]:
        """Leave all but the streams marked True as they are, whatever ticks the block runs."""
        resting = np.flatnonzero(~streams)
        if not resting.size:
            yield
            return
        age, kept = self.memory.age[resting], [item[:, resting] for item in self.histories()]
        self.memory.age[resting] = self.memory.age[streams].min()
        try:
            yield
        finally:
            self.memory.age[resting], self.young = age, True
            for history, rows in zip(self.histories(), kept, strict=True):
                history[:, resting] = rows

    @contextmanager
    def undone_on_failure(self) -> Iterator[None]:
        """Put the state back if the model fails in the block."""
        age, kept = self.memory.age.copy(), [item.copy() for item in self.histories()]
        try:
            yield
        except DataError:
            self.memory.age[...], self.young = age, True
            for history, rows in zip(self.histories(), kept, strict=True):
                history[...] = rows
            raise

    def tick(self) -> None:
        """Run the graph on `memory.frames`, and leave its answers in `memory.answers`."""
        memory, phase, young = self.memory, self._phase, self.young
        if young:
            memory.age += self.program.plan.stride
        try:
            self._ticks[phase]()
        except backend.RUN_ERRORS as error:
            if young:
                memory.age -= self.program.plan.stride
            raise _failure(error) from error
        for target, source in memory.phases[phase].copies:
            target[...] = source
        self._phase = (phase + 1) % PHASES
        if young:
            self._grow()

    def run(self, frames: Sequence[Array]) -> list[Array]:
        """Take each input's frames for whole ticks, and give each answer for every one of them."""
        program, memory, stride = self.program, self.memory, self.program.plan.stride
        count, done = len(frames[0]) // stride, 0
        stacks = [np.empty((count, *answer.shape), answer.dtype) for answer in memory.answers]
        while done < count:
            ticks = min(count - done, self._most_ticks)
            if ticks >= _LEAST_TICKS and program.chunk_graph and self._is_steady():
                answers = self._run_chunk([x[done * stride :][: ticks * stride] for x in frames])
            else:
                for slots, given in zip(memory.frames, frames, strict=True):
                    slots[...] = given[done * stride : (done + 1) * stride]
                self.tick()
                ticks, answers = 1, memory.answers
            for stack, answer in zip(stacks, answers, strict=True):
                stack[done : done + ticks] = answer
            done += ticks
        return stacks

    def check_room(self, frames: int) -> None:
        """Refuse to let a stream see more frames than the model has positions for."""
        if (limit := self.program.plan.limit) and frames > limit:
            raise DataError(
                f"The model has positions for {limit} frames, and a stream would pass that. Reset "
                "the stream, and feed it again as much of its past as it should remember."
            )

    def _is_steady(self) -> bool:
        return (
            not self.young
            or self.memory.age.min() + self.program.plan.stride >= self.program.steady
        )

    def _grow(self) -> None:
        """Wipe the rows that a tick made for the time before a stream's start."""
        age, program = self.memory.age, self.program
        youngest = min(age.tolist())
        self.young = youngest < program.settled or program.counts_positions
        for ring in self.memory.rings if youngest < program.settled else ():
            if youngest < ring.buffer.opens:
                self.memory.by_stream(ring, self._phase)[:, age < ring.buffer.opens] = 0

    @cached_property
    def _chunk_session(self) -> Any:
        """It holds a second copy of the weights, so it is opened only when a chunk calls for it."""
        graph = backend.whole_chunk_graph(self.program).SerializeToString()
        return backend.open_graph(graph, *self._placement)

    @cached_property
    def _state_shapes(self) -> dict[str, list[int]]:
        given = self._chunk_session.get_inputs()
        return {item.name: item.shape for item in given if item.name.startswith("state")}

    def _run_chunk(self, frames: Sequence[Array]) -> list[Array]:
        memory, count = self.memory, len(self.program.answers)
        histories = [ring.history(self._phase) for ring in memory.rings]
        feeds = {frames_name(index): np.ascontiguousarray(x) for index, x in enumerate(frames)}
        feeds[AGE] = memory.age + self.program.plan.stride
        try:
            for history, (name, shape) in zip(histories, self._state_shapes.items(), strict=True):
                feeds[name] = history.reshape(shape)
            results: list[Array] = self._chunk_session.run(None, feeds)
        except _CHUNK_ERRORS as error:
            raise _failure(error) from error
        for history, result in zip(histories, results[count:], strict=True):
            history[...] = result.ravel()
        memory.age += len(frames[0])
        if self.young:
            self._grow()
        return results[:count]


def _failure(error: Exception) -> DataError:
    return DataError(
        "The model failed on this frame, or on one since its last answer; in that case reset the "
        f"stream. {error}"
    )
