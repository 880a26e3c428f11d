"""Everything a model consists of, and its form as a `.wing` file. See docs/format.md."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

import wingspan
from wingspan import files
from wingspan.data.schema import AnySchema
from wingspan.evaluation.roles import Roles
from wingspan.tasks.decisions import Costs
from wingspan.tasks.labels import Classes, Quantities, Target

if TYPE_CHECKING:
    from wingspan.streaming import Program

FORMAT = "wingspan-model"
VERSION = 2  # It added text columns, so a manifest of version 1 is read as it is.
_GRAPH, _WEIGHTS = "model.onnx", "weights.safetensors"
# Imported when needed, so that a table's prediction does not wait for other kinds' libraries.
_SCHEMAS = {
    "table": "table.schema:Schema",
    "image": "media.pixels:PixelSchema",
    "volume": "media.pixels:PixelSchema",
    "series": "series.schema:SeriesSchema",
    "video": "media.video:VideoSchema",
}


@dataclass(frozen=True)
class Content:
    kind: str
    schema: AnySchema
    target: Target
    roles: Roles
    graph: bytes  # ONNX, from the schema's array to probabilities or values; or see `program`.
    constant: Sequence[float]  # The baseline prediction: class shares, or target means.
    margin: Sequence[float]  # Half-widths of the 90% prediction intervals.
    summary: Mapping[str, Any]  # Scores and findings, as `fit --json` prints them.
    options: Mapping[str, Any]
    versions: Mapping[str, str]
    costs: Costs | None = None  # Without them, the likeliest class is predicted.
    network: Mapping[str, Any] | None = None  # Describes `weights`.
    weights: bytes | None = None  # Safetensors, for fine-tuning.
    program: "Program | None" = None  # A temporal model has this in place of the graph.
    version: int = VERSION  # Of the file that it was read from.


def write(content: Content, path: files.StrPath) -> None:
    manifest: dict[str, Any] = {
        "kind": content.kind,
        "task": content.target.task,
        "schema": content.schema.to_json(),
        "target": asdict(content.target),
        "roles": asdict(content.roles),
        "constant": content.constant,
        "margin": content.margin,
        "summary": content.summary,
        "options": content.options,
        "versions": content.versions,
        "costs": content.costs,
        "network": content.network,
    }
    manifest["program"], parts = (
        content.program.pack() if content.program else (None, {_GRAPH: content.graph})
    )
    parts |= {_WEIGHTS: content.weights} if content.weights else {}
    files.write_archive(path, FORMAT, VERSION, manifest, parts)


def read(path: files.StrPath) -> Content:
    """Raises KeyError, TypeError or the like where the manifest makes no sense."""
    manifest, parts = files.read_archive(path, FORMAT, VERSION)
    target = {"classification": Classes, "regression": Quantities}[manifest["task"]]
    return Content(
        kind=manifest["kind"],
        schema=resolve_name("wingspan.data." + _SCHEMAS[manifest["kind"]]).from_json(
            manifest["schema"]
        ),
        target=target(**manifest["target"]),
        roles=Roles(**manifest["roles"]),
        graph=b"" if manifest["program"] else parts[_GRAPH],
        constant=manifest["constant"],
        margin=manifest["margin"],
        summary=manifest["summary"],
        options=manifest["options"],
        versions=manifest["versions"],
        costs=manifest["costs"],
        network=manifest["network"],
        weights=parts[_WEIGHTS] if manifest["network"] else None,
        program=manifest["program"]
        and wingspan.streaming.Program.unpack(manifest["program"], parts),
        version=int(manifest["format_version"]),
    )
