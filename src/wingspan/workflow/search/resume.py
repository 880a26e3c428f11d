"""What a run has finished so far, kept beside its output so that `--resume` can go on from it."""

import hashlib
import json
import logging
import secrets
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

import wingspan
from wingspan import files
from wingspan.data.series.timeline import Timeline
from wingspan.errors import ModelFileError, OptionError
from wingspan.workflow.options import Options
from wingspan.workflow.problem import Problem
from wingspan.workflow.search.budget import Clock
from wingspan.workflow.search.jobs import Result

log = logging.getLogger(__name__)

T = TypeVar("T")

_FORMAT, _RUN = "wingspan-progress", "wingspan-run.json"
_KINDS = ("fit", "epochs", "npy")
_ARRAYS = ("predicted", "probed")
_FREE = {"jobs", "device"}  # A run may go on with other hardware.


class Journal:
    """Without a folder, it keeps nothing."""

    def __init__(self, folder: Path | None, clock: Clock) -> None:
        self.folder, self._clock = folder, clock
        self._run: dict[str, Any] = {"plans": {}}

    @classmethod
    def open(cls, problem: Problem, options: Options, clock: Clock, stamps: list[str]) -> "Journal":
        output = options.output_file
        journal = cls(output and output.with_name(output.name + files.PROGRESS), clock)
        if journal.folder is None:
            return journal
        if journal.folder.is_file():
            raise OptionError(f"{journal.folder} is a file, where progress is kept. Move it away.")
        for path in filter(None, [output, options.report_file]):
            files.remove_drafts(path)
        settings = {name: value for name, value in options.to_json().items() if name not in _FREE}
        run = {
            "version": wingspan.__version__,
            "data": [fingerprint(problem), *stamps],
            "options": settings,
        }
        if options.resume and (journal.folder / _RUN).exists():
            journal._go_on(run)
        else:
            if options.resume:
                log.info("There is no unfinished run to resume, so this one starts afresh.")
            journal._forget()
            journal.folder.mkdir(exist_ok=True)
            journal._run |= run | {"id": secrets.token_hex(8)}  # No stray file is taken for ours.
            journal.note_time()
        return journal

    @contextmanager
    def kept_if_useful(self) -> Iterator[None]:
        """Forget a run that ends well, or that ends with nothing to go on from."""
        is_done = False
        try:
            yield
            is_done = not self._clock.stop.is_set()
        finally:
            if self.folder and (is_done or len(list(self.folder.iterdir())) == 1):
                self._forget()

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
        if self.folder.is_dir() and not any(self.folder.iterdir()):
            self.folder.rmdir()

    def note_time(self) -> None:
        if self.folder is not None and not self._clock.stop.is_set():
            self._run["left"] = self._clock.left
            with files.atomic_write(self.folder / _RUN) as stream:
                stream.write(json.dumps(self._run).encode())

    def remember(self, name: str, measure: Callable[[], T]) -> T:
        """A figure that the plan depends on. A resumed run gets the first run's."""
        if name not in self._run["plans"]:
            self._run["plans"][name] = measure()
            self.note_time()
        figure: T = self._run["plans"][name]
        return figure

    def keep(self, name: str, compute: Callable[[], Any]) -> Any:
        """A costly array. A resumed run gets the first run's, if that fitted in memory."""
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
            facts = {
                k: v for k, v in vars(result).items() if k not in (*_ARRAYS, "graph", "fitted")
            }
            parts = {name: getattr(result, name).tobytes() for name in _ARRAYS}
            manifest = {
                "facts": json.dumps(facts, default=np.generic.item),
                "width": result.predicted.shape[1],
            }
            files.write_archive(path, _FORMAT, 1, manifest, parts | {"graph": result.graph})

    def read(self, key: str) -> Result | None:
        path = self.place(key, ".fit")
        if path is None or not path.exists():
            return None
        try:
            manifest, parts = files.read_archive(path, _FORMAT, 1)
        except ModelFileError:
            log.warning(f"What was kept of {key} is damaged, so it is fitted again.")
            return None
        predicted, probed = (
            np.frombuffer(parts[n]).reshape(-1, manifest["width"]) for n in _ARRAYS
        )
        return Result(predicted, probed, graph=parts["graph"], **json.loads(manifest["facts"]))

    def _go_on(self, run: dict[str, Any]) -> None:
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
            changed = changed or [f"{what} has changed"] * (before.get(name) != run[name])
        if changed:
            raise OptionError(
                f"--resume cannot go on, because {'; '.join(changed)}. "
                "Repeat the first command, or leave out --resume to start afresh."
            )
        self._clock.limit(left)
        log.info(f"Resuming, with {max(self._clock.left, 0):.0f} s of the budget left.")


def fingerprint(problem: Problem) -> int:
    x, dependence = problem.x, problem.dependence
    arrays = [x.frames, x.starts, x.first, x.last] if isinstance(x, Timeline) else [x]
    arrays += [problem.y, problem.weights, dependence.groups, dependence.times]
    meaning = [problem.schema.to_json(), asdict(problem.target)]
    check = zlib.crc32(json.dumps(meaning, sort_keys=True).encode())
    for array in arrays:
        step = 0 if array is None else 1 + len(array) * 2**22 // max(array.size, 1)
        for start in range(0, len(array), step) if step else ():
            check = zlib.crc32(np.ascontiguousarray(array[start : start + step]).data, check)
    return check
