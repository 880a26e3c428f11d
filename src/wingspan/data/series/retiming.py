"""Putting the rows of a recording on a model's clock, one row at a time.

Training, `predict` and `stream` all pass their rows through `Retimer`, so no frame depends on a
later row. It measures the source's rhythm from the latest rows. It then makes the samples evenly
spaced, by filling in those that were lost and dropping repeats, and `RateChanger` brings them to
the model's rate. Rows that already come at that rate pass through as they are, since jitter is
far more often in the stamps than in the sampling.
"""

import logging
from collections import deque
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np

from wingspan.arrays import Floats, Index
from wingspan.data.series.rate_change import FASTEST, SLOWEST, RateChanger
from wingspan.data.series.rhythm import Rhythm, leading_channel, measure
from wingspan.data.series.sampling import BLOCK, Sampling, nearest_unit
from wingspan.errors import DataError, warn

log = logging.getLogger(__name__)

_HISTORY = 256  # The rows from which the rhythm is measured.
_RECENT = 32  # It is measured this often, and from only this many steps if they are steady.
_EARLY = (1, 2, 3, 4, 8, 16)  # It is also measured after these steps.
_LEAST_STEPS = 5  # A shorter recording is not refused for its rate.
_SAME_RATE = 0.03  # A rate this near the model's is taken to be the model's.
_HIDDEN_LOSS = 0.15  # Jitter may hide the loss of this share of the samples.
_LATE_ROWS = 4  # A row that is later than this many steps begins a new recording.
_SLOW = 0.75  # Below this share of the model's rate, the user is warned.

Frames = tuple[bool, list[np.ndarray]]  # Whether the past is to be forgotten, and the new frames.


class FrameMaker(Protocol):
    def push(self, step: float | None, values: np.ndarray) -> Frames:
        """Take a row that comes `step` after the one before. NaN marks a missing value."""

    def finish(self) -> None:
        """End the recording. One too short to have been judged may still be refused."""


class RowKeeper:
    """Takes each row as a frame. This suits a model whose clock cannot show lost samples."""

    def __init__(self, sampling: Sampling | None, fill: np.ndarray, source: str) -> None:
        self._sampling, self._fill, self._source = sampling, fill, source
        self._held, self._steps, self._is_confirmed = fill, list[float](), False

    def push(self, step: float | None, values: np.ndarray) -> Frames:
        restart = False
        if self._sampling and step is not None:
            restart = bool(self._sampling.breaks(step))
            self._steps += [step] if step >= 0 else []
            # Another rate at the start is refused. Later it is more likely a bad patch.
            if len(self._steps) >= (BLOCK if self._is_confirmed else 8):
                steps, self._steps = np.array(self._steps), []
                self._sampling.check(steps, self._source, refuse=not self._is_confirmed)
                self._is_confirmed = True
        self._held = np.where(np.isnan(values), self._fill if restart else self._held, values)
        return restart, [self._held]

    def finish(self) -> None:
        if self._sampling and not self._is_confirmed:
            self._sampling.check(np.array(self._steps), self._source)


class Retimer:
    """Makes frames at the model's rate. `said` holds what the user has been told so far."""

    def __init__(self, sampling: Sampling, fill: np.ndarray, source: str, said: set[str]) -> None:
        self._sampling, self._fill, self._source, self._said = sampling, fill, source, said
        self._whole = np.ones(len(fill), bool)
        self._begin()

    def _begin(self) -> None:
        self._times: deque[float] = deque(maxlen=_HISTORY + 1)
        self._known: deque[np.ndarray] = deque(maxlen=_HISTORY + 1)
        self._changer: RateChanger | None = None
        self._lead: int | None = None  # Where sensors take turns, this channel's rows set the pace.
        self._held = self._previous = self._fill
        self._rows = 0
        self._is_timed = self._is_confirmed = self._is_refused = False
        self._unit = 1.0  # One unit of the model's clock, in those of the source's.
        self._step, self._gap = self._sampling.period, self._sampling.bridge
        self._spacing = 1.0  # The source's samples for each frame.
        self._waited = 0.0  # The time since the last row that set the pace.
        self._lag = 0.0  # How many steps the stamps are ahead of the samples that were passed on.
        self._slack, self._memory = 0.5, 0.9  # The lag that is borne, and its decay at each row.

    def push(self, step: float | None, values: np.ndarray) -> Frames:
        known = values == values
        is_whole = np.count_nonzero(known) == len(known)
        if step is None:
            step = self._step if self._changer else 0
        # The rows of several sensors may come in batches, each of which goes back in time.
        late = (_LATE_ROWS + 2 * self._slack) * self._step if is_whole else self._gap
        if self._leads(known) and self._waited + step < -late:
            self._begin()
            step = 0
        self._waited += step
        is_broken = self._is_timed and self._waited > self._gap
        self._note(step, self._whole if is_whole else known)

        if not is_whole and step < -_LATE_ROWS * self._step and self._is_news("order"):
            warn(
                f"{self._source}: the sensors' rows are not in the order of time, which makes the "
                "answers worse. Send them in order, or use `predict`, which sorts them."
            )
        if is_broken and step > self._gap:
            self._held = self._fill
        self._held = values if is_whole else np.where(known, values, self._held)
        if self._changer is None or (is_broken and (step > self._gap or self._leads(known))):
            self._changer, self._previous = RateChanger(self._held), self._held
            self._waited = self._lag = 0.0
            return True, [self._held]
        return False, self._advance(self._changer) if self._leads(known) else []

    def finish(self) -> None:
        if not self._is_confirmed and len(self._times) > _LEAST_STEPS:
            self._judge(is_final=True)

    def _leads(self, known: np.ndarray) -> bool:
        return self._lead is None or bool(known[self._lead])

    def _note(self, step: float, known: np.ndarray) -> None:
        self._times.append(self._times[-1] + step if self._times else 0)
        self._known.append(known)
        if self._rows in _EARLY or (self._rows % _RECENT == 0 < self._rows):
            self._judge(is_final=self._rows >= _RECENT * (1 if self._lead is None else 4))
        elif self._is_refused or (step > 0 and not self._is_timed):
            self._judge(is_final=self._is_refused)
        self._rows += 1

    def _advance(self, changer: RateChanger) -> list[np.ndarray]:
        """Pass on the present sample, after any that were lost before it."""
        lag = self._lag + self._waited / self._step - 1 if self._is_timed else 0
        lost = 0 if abs(lag) <= self._slack else max(-1, round(lag))
        self._lag, self._waited = self._memory * (lag - lost), 0
        if lost < 0:
            return []
        earlier, self._previous, frames = self._previous, self._held, []
        for place in range(1, lost + 1):
            share = place / (lost + 1)
            frames += changer.push((1 - share) * earlier + share * self._held, self._spacing)
        return frames + changer.push(self._held, self._spacing)

    def _judge(self, is_final: bool) -> None:
        """Measure the source's rhythm, and follow it if the model can."""
        times = np.array(self._times)
        rhythm, count = _latest_rhythm(times)
        if rhythm.is_steady and self._spacing_of(rhythm, count)[1] == 1:
            self._lead = None
        else:
            known = np.array(self._known)
            self._lead = leading_channel(times, known, self._lead)
            if self._lead is not None:
                rhythm, count = _latest_rhythm(times[known[:, self._lead]])
        if not rhythm.step:
            if len(times) > _HISTORY and self._is_news("still"):
                warn(f"{self._source}: its clock stands still, so its rate cannot be checked.")
            return
        unit, spacing = self._spacing_of(rhythm, count)
        is_usable = spacing * 1.01 >= 1 / SLOWEST and spacing <= (FASTEST if unit == 1 else 10)
        # A few packets or ticks of a coarse clock say little of the rate.
        is_plain = np.diff(times).max() < 0.25 * np.ptp(times) or self._rows > _HISTORY
        if is_final and count >= _LEAST_STEPS and is_plain:
            self._is_refused = not (is_usable or self._is_confirmed)
            self._tell(rhythm.step, unit, spacing, is_usable)
            self._is_confirmed = True
        self._is_timed = True
        if is_usable:
            self._unit, self._spacing = unit, spacing
            self._step = unit * self._sampling.period / spacing
            self._gap = max(unit * self._sampling.bridge, 2.5 * rhythm.longest)
            self._slack, self._memory = 0.5 + 3 * rhythm.spread, 0.9 if rhythm.is_steady else 0.99

    def _spacing_of(self, rhythm: Rhythm, count: int) -> tuple[float, float]:
        """Return the clock's unit, and the samples for each frame, which is 1 if it may be."""
        period = self._sampling.period
        unit = self._unit if self._is_confirmed else nearest_unit(rhythm.step / period)
        excess = rhythm.step / (unit * period) - 1
        doubt = _SAME_RATE + min(0.4, 3 * max(rhythm.spread, 0.15) / count)
        doubt += 0.01 * (self._spacing == 1)  # A rate on the border must not flip to and fro.
        is_same = -doubt <= excess <= doubt + (0 if rhythm.is_steady else _HIDDEN_LOSS)
        return unit, 1 if is_same else 1 / (1 + excess)

    def _tell(self, step: float, unit: float, spacing: float, is_usable: bool) -> None:
        source, period = self._source, self._sampling.period
        rate = f"a sample every {step / unit:.3g}, not every {period:.4g}"
        if second := self._sampling.second:
            rate = f"{second * unit / step:.3g} samples a second, not {second / period:.3g}"
        if not is_usable:
            message = (
                f"{source} has a sampling rate too far from the model's: a sample every "
                f"{step:.4g}, not every {period:.4g}."
            )
            if self._is_refused:
                raise DataError(f"{message} Check the unit of its times.")
            if self._is_news("far"):
                warn(f"{message} The answers there are not to be trusted.")
            return
        if unit != 1 and self._is_news("unit"):
            log.info(f"{source}: its times are read as {unit:g} times those of the model's clock.")
        if spacing < _SLOW and self._is_news("slow"):
            warn(
                f"{source} is sampled more slowly than the model's clock: {rate}. It is "
                "resampled, but lacks the fastest changes, so the answers may be worse."
            )
        elif spacing >= _SLOW and spacing != 1 and self._is_news("rate"):
            log.info(f"{source} has {rate}. It is resampled.")

    def _is_news(self, topic: str) -> bool:
        is_new = topic not in self._said
        self._said.add(topic)
        return is_new


def _latest_rhythm(times: Floats) -> tuple[Rhythm, int]:
    """Return the rhythm, and the number of steps that it was measured from."""
    steps = np.diff(times)
    recent = measure(steps[-_RECENT:])
    is_enough = recent.is_steady and steps[-2 * _RECENT :].max() < 10 * recent.step
    if is_enough or len(steps) <= _RECENT:
        return recent, min(_RECENT, len(steps))
    return measure(steps), len(steps)


class Retimed(NamedTuple):
    frames: np.ndarray
    starts: Index  # The first frame of each unbroken stretch.
    latest: Index  # For each row, the latest frame once it has come.


def retimed(maker: FrameMaker, steps: Floats, values: np.ndarray) -> Retimed:
    """Pass all the rows of one recording through `maker`. `steps` has one fewer."""
    parts, starts, latest, count = [], [], [], 0
    every = [None, *steps.tolist()]
    for start, stop in pairwise([*range(0, len(values), 2**14), len(values)]):
        block = []
        for step, row in zip(every[start:stop], values[start:stop], strict=True):
            restart, frames = maker.push(step, row)
            if restart:
                starts.append(count)
            block += frames
            count += len(frames)
            latest.append(count - 1)
        parts.append(np.array(block, np.float32).reshape(-1, values.shape[1]))
    maker.finish()
    return Retimed(np.concatenate(parts), np.array(starts), np.array(latest))
