"""The last stage: a new streamer must agree with its module before anyone gets it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from wingspan.errors import DataError
from wingspan.streaming.compiler.capture import Captured
from wingspan.streaming.compiler.faithful import Reach, refusal
from wingspan.streaming.compiler.network import Array, Network, Node
from wingspan.streaming.compiler.recording import RandomFrames
from wingspan.streaming.compiler.replay import replay
from wingspan.streaming.compiler.schedule import Schedule
from wingspan.streaming.compiler.timeline import Obstacle
from wingspan.streaming.engine import Engine
from wingspan.streaming.errors import ConversionError
from wingspan.streaming.frames import joined
from wingspan.streaming.memory import period_of
from wingspan.streaming.program import Program

TOLERANCE = 1e-4
# The most that is allowed a module whose own rounding error is near TOLERANCE.
_LOOSEST = 1e-3
# Rounding can tip a near tie, so this share of a long output of integers, such as codes, may
# differ.
_TIPPED = 0.01
# Up to this many operations in all, run on until the oldest row of every buffer is replaced twice.
_CHEAP = 2e9

Outputs = list[Array]


def check(
    program: Program, captured: Captured, schedule: Schedule, network: Network, *, recompute: bool
) -> Program:
    """Raise unless the program keeps its contract. Return it with what was found in its plan.

    Under "stream" the reference is the module on a longer input. Where that cannot serve, `network`
    is compared with the module on a clip, and the streamer with a replay of the whole recording.
    """
    trial = _CheckRun(program, captured, schedule)
    chosen = sorted(
        {
            schedule.first_answer,
            min(schedule.first_answer + 1, trial.last),
            min(0, trial.last),
            trial.last,
        }
    )
    answers = [trial.answer(number) for number in chosen]
    if schedule.contract == "window":
        trial.require(answers, [captured.run(trial.clips(number)) for number in chosen])
    else:
        checked, is_complete = trial.against_longer_input(recompute=recompute)
        ends = sorted({0, max(trial.last, 0)})
        expected = [captured.run(trial.clips(number)) for number in ends]
        if not is_complete:
            plain = Schedule(network, "window", cache=False)
            trial.require(replay(plain, trial.recording, [0]), expected[:1])
            trial.require(answers, replay(schedule, trial.recording, chosen))
        difference = trial.difference(ends, expected)
        program = replace(
            program, plan=replace(program.plan, difference=difference, checked=checked)
        )
    return program if trial.chunks_agree() else replace(program, chunk_graph=b"")


class _CheckRun:
    """A program's answers, tick by tick, on a random recording that is longer than its window."""

    def __init__(self, program: Program, captured: Captured, schedule: Schedule) -> None:
        self._program, self._captured, self._schedule = program, captured, schedule
        self.last = _last_answer(program, schedule)
        self._count = schedule.last_frame + 1 + self.last * schedule.stride
        length = max(self._count, schedule.window) + schedule.window + schedule.stride
        self.recording = RandomFrames(program.ports, captured.examples, length)
        self._stacks = self._run(replace(program, chunk_graph=b""))

    def clips(self, answer: int) -> list[Array]:
        start = answer * self._schedule.stride
        return self.recording.clips(start, start + self._schedule.window)

    def answer(self, number: int) -> Outputs:
        return [stack[number - self.last - 1] for stack in self._stacks]

    def require(self, found: Sequence[Outputs], expected: Sequence[Outputs]) -> None:
        if error := self._error(found, expected):
            raise ConversionError(
                f"The streamer failed its check: it differs from the module by {error:.1e} of the "
                f"largest output, and {TOLERANCE:.0e} is allowed. Check that the module gives the "
                "same output each time for the same input, and keeps no state between calls. If "
                "so, please report this."
            )

    def against_longer_input(self, *, recompute: bool) -> tuple[int, bool]:
        """Compare each output with the module's, as far as the bounds allow.

        Return the length of the recording on which some output agreed, and whether all did.
        """
        schedule, reach = self._schedule, Reach(self._schedule)
        number = max(-(-(self._count - schedule.window) // schedule.stride), 0)
        length = schedule.window + number * schedule.stride
        longer, is_banded = self._on_longer_input(length, reach) if number else (None, False)
        first, verdicts = cache(lambda: self._captured.run(self.clips(0))), []
        for index, node in enumerate(schedule.network.outputs):
            grew = longer is not None and longer[index].shape != node.shape
            if grew and node.array is None and not (schedule.is_sequence(node) or recompute):
                raise refusal(_first_obstacle(schedule, node))
            comparable = longer if is_banded or node not in reach.banded else None
            if node.array is not None or node in reach.windowed:
                verdicts += [False] if node.array is None else []
            elif self._program.answers[index].run:
                verdicts.append(bool(comparable and grew))
                expected = (
                    (comparable, length) if comparable and grew else (first(), schedule.window)
                )
                self._compare_positions(index, expected[0][index], expected[1])
            elif comparable and not (grew or recompute or schedule.is_sequence(node)):
                verdicts.append(self._compare_head(index, comparable[index], number))
            else:
                verdicts.append(False)
        return length if any(verdicts) else 0, all(verdicts)

    def _on_longer_input(self, length: int, reach: Reach) -> tuple[Outputs | None, bool]:
        """The module's outputs, and whether its attention could be given the streamer's bound."""
        clips, bands = self.recording.clips(0, length), set(reach.bands)
        band = bands.pop() if len(bands) == 1 else None
        if band and (outputs := self._captured.try_run_banded(clips, band, len(reach.bands))):
            return outputs, True
        return self._captured.try_run(clips), False

    def difference(self, numbers: Sequence[int], expected: Sequence[Outputs]) -> float | None:
        """How far the answers that sum up a window are from the clip model's, if there are any."""
        schedule = self._schedule
        if numbers[-1] > self.last:
            return None
        nodes = schedule.network.outputs
        found = [self.answer(number) for number in numbers]
        heads = [index for index, node in enumerate(nodes) if not schedule.is_sequence(node)]
        gap = _distance(*([[row[i] for i in heads] for row in side] for side in (found, expected)))
        return min(gap, np.finfo(np.float32).max.item())

    def chunks_agree(self) -> bool:
        """Whether the chunk graph runs, and gives what single ticks gave."""
        program, stride = self._program, self._schedule.stride
        if not program.chunk_graph:
            return True
        missing = max(program.steady + 12 * stride - self._count, 0) // stride * stride
        if missing and not program.plan.limit:
            self.recording = RandomFrames(
                program.ports, self._captured.examples, self._count + missing
            )
            self._count += missing
            self._stacks = self._run(replace(program, chunk_graph=b""))
        try:
            stacks = self._run(program, split=5)
        except DataError:
            return False
        due = (self._count - program.plan.warmup) // stride + 1
        return not self._error([[x[-due:] for x in stacks]], [[x[-due:] for x in self._stacks]])

    def _run(self, program: Program, split: int = 0) -> Outputs:
        """Every tick's answers. The last `split` ticks are a chunk of their own."""
        engine = Engine(program, 1, "cpu")
        frames = [
            np.concatenate([np.zeros_like(x, shape=(engine.lead, *x.shape[1:])), x[: self._count]])
            for x in self.recording.frames
        ]
        cut = max(len(frames[0]) - split * program.plan.stride, 0)
        runs = [engine.run([x[part] for x in frames]) for part in (slice(cut), slice(cut, None))]
        return [np.concatenate(pair) for pair in zip(*runs, strict=True)]

    def _compare_positions(self, index: int, expected: Array, frames: int) -> None:
        """Compare a sequence, as far as the first `frames` frames gave it, with the module's."""
        answer, stack = self._program.answers[index], self._stacks[index]
        assert answer.run
        ages = self._count - self._schedule.stride * np.arange(len(stack))[::-1]
        # The module may treat the last positions as an end, which the stream has not reached.
        found = joined(stack[(ages >= answer.run.opens) & (ages <= frames)][:-1], answer)
        axis = answer.run.time_axis
        fits = found.ndim == expected.ndim and np.array_equal(
            np.delete(found.shape, axis), np.delete(expected.shape, axis)
        )
        if not fits:
            raise _changes_with_length()
        shared = range(min(found.shape[axis], expected.shape[axis]))
        self._require_of_length(found.take(shared, axis), expected.take(shared, axis), frames)

    def _compare_head(self, index: int, expected: Array, number: int) -> bool:
        """Compare a last-step head with the module's, unless that one reads padding at the end."""
        if self._schedule.last_frame >= self._schedule.window or number > self.last:
            return False
        self._require_of_length(self.answer(number)[index], expected, self._count + 1)
        return True

    def _require_of_length(self, found: Array, expected: Array, frames: int) -> None:
        if not self._error([[found]], [[expected]]):
            return
        # If the rules agree with themselves and with the module on a clip, the length is at fault.
        numbers = [self._schedule.first_answer, self.last]
        self.require([*map(self.answer, numbers)], replay(self._schedule, self.recording, numbers))
        if frames <= self._schedule.window:
            self.require([[found]], [[expected]])
        raise _changes_with_length()

    def _error(self, found: Sequence[Outputs], expected: Sequence[Outputs]) -> float:
        """The distance between two sets of answers, or 0 if it is small enough."""
        error, clips = _distance(found, expected), self.clips(0)
        if error <= TOLERANCE:
            return 0.0
        if error <= _LOOSEST:
            # How far the module itself moves when its input moves by one rounding error.
            noise = _distance(
                [self._captured.run([*map(_nudged, clips)])], [self._captured.run(clips)]
            )
            if error <= 10 * noise:
                return 0.0
        return error


def _last_answer(program: Program, schedule: Schedule) -> int:
    """The number of an answer that comes after every ring has wrapped, and a second window too."""
    buffers, plan = program.buffers, program.plan
    ticks = max((period_of(buffer, plan) for buffer in buffers), default=0) + 1
    turnover = 2 * max((buffer.depth // buffer.advance for buffer in buffers), default=0)
    if turnover * plan.operations_after < _CHEAP:
        ticks = max(ticks, turnover + 1)
    last = max(ticks - schedule.last_frame // schedule.stride, 2)
    if plan.contract == "stream" and plan.operations_before < _CHEAP:
        last = max(last, plan.window // plan.stride)
    return min(last, (plan.limit - schedule.last_frame - 1) // plan.stride) if plan.limit else last


def _first_obstacle(schedule: Schedule, node: Node) -> Obstacle:
    timing = schedule.steps[node].timing
    return (
        timing if isinstance(timing, Obstacle) else Obstacle("depends on the length", node.origin)
    )


def _changes_with_length() -> ConversionError:
    return ConversionError(
        'On a longer input the module gives other values than contract="stream" would, so '
        "something in it depends on the input's length. Pass a longer example, or use "
        'contract="window".'
    )


def _nudged(clip: Array) -> Array:
    if clip.dtype.kind != "f":
        return clip
    signs = np.random.default_rng(0).choice(np.array([-np.inf, np.inf], clip.dtype), clip.shape)
    nudged: Array = np.nextafter(clip, signs)
    return nudged


def _distance(found: Sequence[Outputs], expected: Sequence[Outputs]) -> float:
    """The largest difference in any output, relative to that output's largest expected value."""
    worst = 0.0
    for ours, theirs in zip(zip(*found, strict=True), zip(*expected, strict=True), strict=True):
        a, b = (np.concatenate([*map(np.ravel, arrays)], dtype=float) for arrays in (ours, theirs))
        if theirs[0].dtype.kind != "f" and (a != b).sum() <= _TIPPED * len(b):
            continue
        finite = np.isfinite(b)
        if not (np.isfinite(a[finite]).all() and np.array_equal(a[~finite], b[~finite], True)):
            return np.inf
        gap, size = np.abs(a[finite] - b[finite]).max(initial=0), np.abs(b[finite]).max(initial=0)
        worst = max(worst, float(gap / max(size, 1e-30)))
    return worst
