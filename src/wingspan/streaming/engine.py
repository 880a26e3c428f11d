"""Advances all streams of a program together, by one tick or by many."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from wingspan.errors import DataError
from wingspan.streaming import backend
from wingspan.streaming.memory import PHASES, Memory
from wingspan.streaming.program import Array, Program

# The chunk graph copies every buffer and computes its sizes, which fewer ticks do not repay.
_LEAST_TICKS = 4


class Engine:
    """The state of a program's streams. `memory.age` holds each stream's age at the latest tick."""

    def __init__(self, program: Program, threads: int, device: str) -> None:
        backend.check_placement(threads, device)
        self.program, self.memory = program, Memory(program)
        self._backend = backend.Backend(program, self.memory, threads, device)
        self._ticks, self._phase = self._backend.ticks, 0
        plan = program.plan
        self.lead = -plan.warmup % plan.stride
        """How many of the frames of a stream's first tick lie before its start."""
        self.young = True
        """Whether some stream's age may still matter. Otherwise the ages are not kept up."""
        self._opens = min(map(program.opens, program.answers))
        self._most_ticks = program.most_ticks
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
        """Take each input's frames for whole ticks, and give each answer, stacked.

        The stacks leave out the first ticks, as long as no answer means anything for any stream.
        """
        program, memory, stride = self.program, self.memory, self.program.plan.stride
        count, done = len(frames[0]) // stride, 0
        early = (
            min(self.ticks_before(self._opens, max(memory.age.tolist())), count)
            if self.young
            else 0
        )
        stacks = [
            np.empty((count - early, *answer.shape), answer.dtype) for answer in memory.answers
        ]
        while done < count:
            ticks = min(count - done, self._most_ticks)
            if ticks >= _LEAST_TICKS and program.chunk_graph and self._is_steady():
                answers = self._run_chunk([x[done * stride :][: ticks * stride] for x in frames])
                ticks = len(answers[0])
            else:
                for slots, given in zip(memory.frames, frames, strict=True):
                    slots[...] = given[done * stride : (done + 1) * stride]
                self.tick()
                ticks, answers = 1, memory.answers
            if (kept := min(done + ticks - early, ticks)) > 0:
                for stack, answer in zip(stacks, answers, strict=True):
                    stop = done + ticks - early
                    stack[stop - kept : stop] = answer[-kept:] if kept < ticks else answer
            done += ticks
        return stacks

    def ticks_before(self, wanted: int, age: int) -> int:
        """How many ticks a stream of a given age takes that leave it younger than `wanted`."""
        return max(wanted - 1 - age, 0) // self.program.plan.stride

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

    def _run_chunk(self, frames: Sequence[Array]) -> list[Array]:
        age, stride = self.memory.age, self.program.plan.stride
        try:
            answers = self._backend.run_chunk(frames, age + stride, self._phase)
        except backend.RUN_ERRORS as error:
            raise _failure(error) from error
        if self.young:
            age += stride * len(answers[0])
            self._grow()
        return answers


def _failure(error: Exception) -> DataError:
    return DataError(
        "The model failed on this frame, or on one since its last answer; in that case reset the "
        f"stream. {error}"
    )
