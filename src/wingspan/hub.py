"""Fetching pretrained weights from the Hugging Face Hub. No other module downloads anything."""

import gzip
import logging
import threading
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from wingspan.errors import WingspanError
from wingspan.files import atomic_write
from wingspan.process_state import shared

log = logging.getLogger(__name__)

_PATIENCE = 2.0  # The seconds within which the hub must answer, or else it is out of reach.
_SILENT_FOR = 60.0  # The seconds for which a hub that was out of reach is not asked again.
_last_silence = dict[str, float]()


class DownloadError(WingspanError):
    """Pretrained weights are not in the cache and cannot be fetched."""


class NotOnHubError(DownloadError):
    """The hub answered that it has no such model or file for this user."""


def fetch(repository: str, files: Sequence[str], revision: str | None = None) -> list[Path]:
    """Return the paths of a model's files. Only those that are not yet cached are fetched."""
    import huggingface_hub as hub
    from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError, HTTPError  # type: ignore[attr-defined]

    known = [hub.try_to_load_from_cache(repository, file, revision=revision) for file in files]
    paths = {file: path for file, path in zip(files, known, strict=True) if isinstance(path, str)}
    if hub._CACHED_NO_EXIST in known:
        raise NotOnHubError(f"{repository} on the Hugging Face Hub lacks {' or '.join(files)}.")
    try:
        with _without_telemetry():
            if wanted := [file for file in files if file not in paths]:
                _check_reach(repository)
                urls = (hub.hf_hub_url(repository, file, revision=revision) for file in wanted)
                size = sum(hub.get_hf_file_metadata(url, timeout=None).size or 0 for url in urls)
                if size > 1e6:
                    log.info(
                        f"Fetching {repository} from the Hugging Face Hub: {size / 1e6:,.0f} MB."
                    )
                paths |= {f: hub.hf_hub_download(repository, f, revision=revision) for f in wanted}
    except (OSError, HTTPError, EntryNotFoundError) as error:
        answer = error.response.status_code if isinstance(error, HfHubHTTPError) else None
        if isinstance(error, EntryNotFoundError) or answer in (401, 403, 404):
            raise NotOnHubError(
                f"The Hugging Face Hub has no {' and '.join(files)} of {repository} that you may "
                "read. Check the name."
            ) from error
        raise DownloadError(
            f"Fetching {repository} from the Hugging Face Hub failed ({type(error).__name__})."
        ) from error
    return [Path(paths[file]) for file in files]


def cached(name: str, make: Callable[[], bytes]) -> bytes:
    """Return bytes that are made from pretrained weights, and keep them for later runs."""
    from huggingface_hub.constants import HF_ASSETS_CACHE

    path = Path(HF_ASSETS_CACHE, "wingspan", f"{name}.gz")
    with suppress(OSError, EOFError, zlib.error):  # It is not there, or it is damaged.
        return gzip.decompress(path.read_bytes())
    made = make()
    with suppress(OSError):  # The cache need not be writable.
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as stream:
            stream.write(gzip.compress(made, compresslevel=0))  # Only its checksum is wanted.
    return made


def _check_reach(repository: str) -> None:
    """Raise soon if the hub is out of reach. Its own client would go on trying for much longer."""
    from huggingface_hub import constants, get_session

    answered = threading.Event()

    def ask() -> None:
        with suppress(Exception):
            get_session().head(constants.ENDPOINT, timeout=_PATIENCE)
            answered.set()

    if time.monotonic() - _last_silence.get(constants.ENDPOINT, -_SILENT_FOR) >= _SILENT_FOR:
        # A thread is used because looking up a host's name has no time limit.
        (asking := threading.Thread(target=ask, daemon=True)).start()
        asking.join(_PATIENCE)
        if answered.is_set():
            return
        _last_silence[constants.ENDPOINT] = time.monotonic()
    raise DownloadError(
        f"{repository} is not cached, and the Hugging Face Hub is out of reach. Connect once to "
        "fetch it."
    )


@shared
@contextmanager
def _without_telemetry() -> Iterator[None]:
    """Turn the hub's telemetry off, and put the caller's own settings back afterwards.

    The hub reads its environment variables once, on import, so its constants are set. Its Xet
    client has telemetry of its own, fixed by whoever uses it first, so plain HTTPS is used.
    """
    from huggingface_hub import constants

    before = constants.HF_HUB_DISABLE_TELEMETRY, constants.HF_HUB_DISABLE_XET
    constants.HF_HUB_DISABLE_TELEMETRY = constants.HF_HUB_DISABLE_XET = True
    try:
        yield
    finally:
        constants.HF_HUB_DISABLE_TELEMETRY, constants.HF_HUB_DISABLE_XET = before
