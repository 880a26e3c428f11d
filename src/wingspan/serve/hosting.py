"""The models that are served, and loading each again when its file is replaced."""

import asyncio
import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from wingspan.errors import OptionError, WingspanError, listing
from wingspan.files import StrPath
from wingspan.model import load
from wingspan.model.answering import answer_plain
from wingspan.serve.batching import Batcher
from wingspan.serve.requests import RefusalError
from wingspan.serve.tensors import TensorModel

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.5


class Hosted:
    """One version of a model. A request keeps the version that it began with."""

    def __init__(self, path: Path) -> None:
        self.name, self.model = path.stem, load(path)
        self.schema = self.model.content.schema
        self.plain = Batcher(partial(answer_plain, self.model))
        self.tensors = TensorModel(self.model)
        self.schema.encode_each([])  # This loads what the first request would wait for.


class Registry:
    """Names each model by its file's stem."""

    def __init__(self, paths: Sequence[StrPath]) -> None:
        self._paths = [Path(path) for path in paths]
        stems = [path.stem for path in self._paths]
        if not stems or len(set(stems)) < len(stems):
            raise OptionError("Give one model or more, whose files have different names.")
        self._stamps = list(map(_stamp, self._paths))
        self.models = {path.stem: Hosted(path) for path in self._paths}
        self.reloads = {"done": 0, "failed": 0}

    def find(self, name: str | None) -> Hosted:
        if name is None and len(self.models) == 1:
            return next(iter(self.models.values()))
        if name is None or name not in self.models:
            problem = (
                "Name a model, as in /models/NAME/predict" if name is None else "No such model"
            )
            raise RefusalError(404, f"{problem}. The models are {listing(self.models, 50)}.")
        return self.models[name]

    async def follow(self) -> None:
        """Load each file again when it changes. The old model serves until the new one is ready."""
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            for i, path in enumerate(self._paths):
                if (stamp := _stamp(path)) not in (None, self._stamps[i]):
                    self._stamps[i] = stamp
                    await self._reload(path)

    async def _reload(self, path: Path) -> None:
        try:
            self.models[path.stem] = await asyncio.to_thread(Hosted, path)
        except (WingspanError, OSError, MemoryError) as error:
            self.reloads["failed"] += 1
            log.warning(f"{error} The earlier model goes on serving.")
        else:
            self.reloads["done"] += 1
            log.info(f"Loaded {path} again.")


def _stamp(path: Path) -> tuple[int, int, int] | None:
    try:
        found = path.stat()
    except OSError:  # It may be on its way to being replaced.
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns
