"""An HTTP server for saved models. See docs/serving.md."""

from wingspan.errors import MissingExtraError

try:
    import prometheus_client  # noqa: F401
    import starlette  # noqa: F401
    import uvicorn  # noqa: F401
except ModuleNotFoundError as error:
    raise MissingExtraError("The server", "serve") from error

from wingspan.serve.app import create_app, serve
from wingspan.serve.requests import RequestLimits

__all__ = ["RequestLimits", "create_app", "serve"]
