"""The connection to a Dask cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from wingspan.errors import MissingExtraError, OptionError

_PATIENCE = 5  # Seconds, for the scheduler and then for a first worker.


@contextmanager
def connect(address: str) -> Iterator[Any]:
    """A client of the scheduler at `address`, which has at least one worker."""
    try:
        from distributed import Client
    except ImportError as error:
        raise MissingExtraError("--scheduler", "dask") from error
    try:
        client = Client(address, timeout=_PATIENCE, set_as_default=False)
    except (OSError, ValueError) as error:
        raise OptionError(
            f"--scheduler: no Dask scheduler answers at {address}. Start one with "
            "`dask scheduler`, and pass the address that it prints, such as tcp://host:8786."
        ) from error
    with client:
        try:
            client.wait_for_workers(1, timeout=_PATIENCE)
        except TimeoutError as error:
            raise OptionError(
                f"--scheduler: {address} has no workers. Start some with `dask worker {address}`."
            ) from error
        yield client
