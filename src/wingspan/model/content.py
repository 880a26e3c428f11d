"""Everything that a model consists of, and its form as a `.wing` file. See docs/format.md."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

import msgspec

import wingspan
from wingspan import files
from wingspan.data.kinds import KINDS
from wingspan.data.roles import Roles
from wingspan.data.schema import Schema
from wingspan.evaluation.profile import Profile
from wingspan.model.manifest import Manifest, Summary, migrated
from wingspan.tasks import TASKS, Task

if TYPE_CHECKING:
    from wingspan.streaming import Program

FORMAT, VERSION = "wingspan-model", 3
_GRAPH, _WEIGHTS = "model.onnx", "weights.safetensors"


@dataclass(frozen=True)
class Content:
    schema: Schema
    task: Task
    roles: Roles
    constant: Sequence[float]  # The baseline's outputs: class shares, or target means.
    options: Mapping[str, Any]
    versions: Mapping[str, str]
    summary: Mapping[str, Any] = field(default_factory=dict)  # What `fit --json` prints.
    graph: bytes = b""  # ONNX, from the schema's named inputs to the task's outputs `y`.
    program: "Program | None" = None  # A temporal model has this in place of the graph.
    pretrained: Mapping[str, str | None] = field(default_factory=dict)  # Weights' licences.
    network: Mapping[str, Any] | None = None  # This describes `weights`.
    weights: bytes | None = None  # Safetensors, for fine-tuning.
    profile: Profile | None = None  # Files of versions 1 and 2 have none.
    patience: Sequence[float] = ()  # How a stream's answers are smoothed, for each class.
    version: int = VERSION  # The format version of the file that it was read from.


def write(content: Content, path: files.StrPath) -> None:
    program, parts = content.program.pack() if content.program else (None, {_GRAPH: content.graph})
    schema = asdict(content.schema)
    for encoder, key, name in _encoder_parts(schema):
        parts[name] = encoder.pop(key)
    manifest = Manifest(
        content.schema.kind,
        schema,
        content.task.name,
        asdict(content.task),
        content.roles,
        list(content.constant),
        dict(content.summary),
        dict(content.options),
        dict(content.versions),
        dict(content.pretrained),
        dict(content.network) if content.network else None,
        program,
        content.profile,
        list(content.patience),
    )
    plain = msgspec.structs.asdict(manifest) | {
        "roles": asdict(content.roles),
        "profile": content.profile and asdict(content.profile),
    }
    parts |= {_WEIGHTS: content.weights} if content.weights else {}
    files.write_archive(path, FORMAT, VERSION, plain, parts)


def read(path: files.StrPath) -> Content:
    """Read a file. A manifest that makes no sense raises a ValueError, a KeyError or the like."""
    written, parts = files.read_archive(path, FORMAT, VERSION)
    manifest = msgspec.convert(migrated(written), Manifest)
    msgspec.convert(manifest.summary, Summary)
    for encoder, key, name in _encoder_parts(manifest.schema):
        encoder[key] = parts[name]
    program = manifest.program
    return Content(
        msgspec.convert(manifest.schema, KINDS[manifest.kind].schema),
        msgspec.convert(manifest.target, TASKS[manifest.task]),
        manifest.roles,
        manifest.constant,
        manifest.options,
        manifest.versions,
        manifest.summary,
        graph=b"" if program else parts[_GRAPH],
        program=wingspan.streaming.Program.unpack(program, parts) if program else None,
        pretrained=manifest.pretrained,
        network=manifest.network,
        weights=parts[_WEIGHTS] if manifest.network else None,
        profile=manifest.profile,
        patience=manifest.patience,
        version=int(written["format_version"]),
    )


def _encoder_parts(schema: Mapping[str, Any]) -> Iterator[tuple[dict[str, Any], str, str]]:
    """List the fields of a table's encoders that are files of their own, with the files' names."""
    for number, encoder in enumerate(schema.get("encoders", ()), 1):
        yield encoder, "graph", f"encoder{number}.onnx"
        yield encoder, "tokeniser", f"encoder{number}.tokenizer.json"
