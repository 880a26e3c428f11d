"""What a run has finished so far, kept beside its output so that `--resume` can go on from it."""

import hashlib
import json
import logging
import secrets
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from filelock import FileLock, Timeout

import wingspan
from wingspan import files
from wingspan.data.series.timeline import Timeline
from wingspan.data.sound.clips import Sounds
from wingspan.errors import ModelFileError, OptionError
from wingspan.workflow.options import Options
from wingspan.workflow.problem import Problem
from wingspan.workflow.search.budget import Budget
from wingspan.workflow.search.jobs import Result
from wingspan.workflow.search.training import Export

log = logging.getLogger(__name__)

T = TypeVar("T")

_FORMAT, _RUN, _LOCK = "wingspan-progress", "wingspan-run.json", "wingspan.lock"
_KINDS = ("fit", "epochs", "npy")
_NOT_FACTS = ("predicted", "export", "pipeline")
_FREE = {"jobs", "device"}  # A run may go on with other hardware.


class ProgressStore:
    """The folder of one run's finished fits. Without a folder, it keeps nothing."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self._budget: Budget | None = None  # It is known once the run has begun.
        self._run: dict[str, Any] = {"plans": {}}

    @classmethod
    @contextmanager
    def claim(cls, options: Options) -> Iterator["ProgressStore"]:
        """Lock the output against other runs. Progress outlives only a run that is cut short."""
        output = options.output_file
        store = cls(output and output.with_name(output.name + files.PROGRESS))
        if (folder := store.folder) is None:
            yield store
            return
        if folder.is_file():
            raise OptionError(f"{folder} is a file, where progress is kept. Move it away.")
        lock, is_done = FileLock(folder / _LOCK), False
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise OptionError(
                f"Another fit is writing {output}. Wait for it, or name another output."
            ) from None
        try:
            yield store
            is_done = not (store._budget and store._budget.stop.is_set())
        finally:
            if store._budget and (is_done or {p.name for p in folder.iterdir()} <= {_RUN, _LOCK}):
                store._forget()
            with suppress(OSError):  # On Windows, releasing the lock removes its file.
                (folder / _LOCK).unlink()
            lock.release()
            with suppress(OSError):  # It still holds progress.
                folder.rmdir()

    def begin(self, stamps: Sequence[int | str], options: Options, budget: Budget) -> None:
        """Go on from an earlier run if asked to, or start afresh. `stamps` identify the data."""
        if self.folder is None:
            return
        for path in options.outputs:
            files.remove_drafts(path)
        settings = {name: value for name, value in options.to_json().items() if name not in _FREE}
        run = {
            "version": wingspan.__version__,
            "data": list(stamps),
            "options": settings,
        }
        if options.resume and (self.folder / _RUN).exists():
            self._go_on(run, budget)
        else:
            if options.resume:
                log.info("There is no unfinished run to resume, so this one starts afresh.")
            self._forget()
            self._run |= run | {"id": secrets.token_hex(8)}  # No stray file is taken for ours.
        self._budget = budget
        self.note_time()

    def _forget(self) -> None:
        """Remove our own files, and nothing else. The list of the run goes first."""
        assert self.folder is not None
        for pattern in (
            _RUN,
            *(f"{'[0-9a-f]' * 16}*.{kind}" for kind in _KINDS),
            ".wingspan-*.part",
        ):
            for path in self.folder.glob(pattern):
                path.unlink()

    def note_time(self) -> None:
        if self.folder is not None and self._budget and not self._budget.stop.is_set():
            self._run["left"] = self._budget.left + self._budget.reserved
            with files.atomic_write(self.folder / _RUN) as stream:
                stream.write(json.dumps(self._run).encode())

    def remember(self, name: str, measure: Callable[[], T]) -> T:
        """Measure a figure that the plan depends on. A resumed run gets the first run's."""
        if name not in self._run["plans"]:
            self._run["plans"][name] = measure()
            self.note_time()
        figure: T = self._run["plans"][name]
        return figure

    def keep(self, name: str, compute: Callable[[], Any]) -> Any:
        """Compute a costly array. A resumed run gets the first run's, if that fitted in memory."""
        path = self.place(name, ".npy")
        if path and path.exists():
            return np.load(path)
        array = compute()
        if path and isinstance(array, np.ndarray):
            with files.atomic_write(path) as stream:
                np.save(stream, array)
            self.note_time()
        return array

    def place(self, key: str, suffix: str) -> Path | None:
        name = hashlib.blake2b(f"{self._run.get('id')}{key}".encode(), digest_size=8).hexdigest()
        return self.folder and self.folder / (name + suffix)

    def write(self, key: str, result: Result) -> None:
        if path := self.place(key, ".fit"):
            facts = {name: value for name, value in vars(result).items() if name not in _NOT_FACTS}
            parts = {"predicted": result.predicted.tobytes()}
            # A network is restored from its own checkpoint.
            if (export := result.export) and export.graph and not export.weights:
                parts |= {"probed": export.probed.tobytes(), "graph": export.graph}
            manifest = {
                "facts": json.dumps(facts, default=np.generic.item),
                "width": result.predicted.shape[1],
            }
            files.write_archive(path, _FORMAT, 1, manifest, parts)

    def read(self, key: str) -> Result | None:
        path = self.place(key, ".fit")
        if path is None or not path.exists():
            return None
        try:
            manifest, parts = files.read_archive(path, _FORMAT, 1)
        except ModelFileError:
            log.warning(f"What was kept of {key} is damaged, so it is fitted again.")
            return None
        arrays = {
            name: np.frombuffer(parts[name]).reshape(-1, manifest["width"])
            for name in parts.keys() - {"graph"}
        }
        export = Export(arrays["probed"], parts["graph"]) if "graph" in parts else None
        return Result(arrays["predicted"], export=export, **json.loads(manifest["facts"]))

    def _go_on(self, run: dict[str, Any], budget: Budget) -> None:
        assert self.folder is not None
        try:
            self._run = json.loads((self.folder / _RUN).read_bytes())
            before = {**self._run, **self._run["options"]}
            left = float(self._run["left"])
        except (KeyError, TypeError, ValueError) as error:
            raise OptionError(f"--resume: {self.folder} is damaged. Run without it.") from error
        changed = [
            f"--{name.replace('_', '-')} was {before.get(name)!r} and is {value!r}"
            for name, value in run["options"].items()
            if before.get(name) != value
        ]
        for name, what in [("version", "Wingspan's version"), ("data", "the data")]:
            if not changed and before.get(name) != run[name]:
                changed.append(f"{what} has changed")
        if changed:
            raise OptionError(
                f"--resume cannot go on, because {'; '.join(changed)}. "
                "Repeat the first command, or leave out --resume to start afresh."
            )
        budget.limit(left)
        log.info(f"Resuming, with {max(budget.left, 0):.0f} s of the budget left.")


def fingerprint(problem: Problem) -> int:
    """Return a checksum of everything that the fits depend on."""
    arrays: list[Any] = [
        problem.y,
        problem.weights,
        problem.dependence.groups,
        problem.dependence.times,
    ]
    for x in problem.inputs.values():
        if isinstance(x, Timeline):
            arrays += [x.frames, x.starts, x.first, x.last]
        else:
            arrays += [x.blocks, x.starts, x.lengths] if isinstance(x, Sounds) else [x]
    meaning = [asdict(problem.schema), asdict(problem.task)]
    check = zlib.crc32(json.dumps(meaning, sort_keys=True).encode())
    for array in arrays:
        step = 0 if array is None else 1 + len(array) * 2**22 // max(array.size, 1)
        for start in range(0, len(array), step) if step else ():
            check = zlib.crc32(np.ascontiguousarray(array[start : start + step]).data, check)
    return check
