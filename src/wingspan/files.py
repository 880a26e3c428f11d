"""Atomic writes, and the zip of a JSON manifest and binary parts that holds any saved model."""

import json
import math
import os
import secrets
import shutil
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from wingspan.errors import ModelFileError, OptionError

StrPath = str | os.PathLike[str]

MANIFEST = "manifest.json"
PROGRESS = ".resume"  # Ends the name of the folder in which a fit keeps what it has finished.
MAX_UNPACKED_BYTES = 2 * 2**30
MAX_MANIFEST_BYTES = 256 * 2**20


def is_replaceable(path: StrPath) -> bool:
    """Whether the path is an ordinary file, and not a pipe, a device or an open stream."""
    is_open = os.fspath(path).startswith(("/dev/std", "/dev/fd/"))
    return not is_open and (Path(path).is_file() or not Path(path).exists())


def is_c_source(path: StrPath) -> bool:
    """Whether an export to the path is written in C, and not as ONNX."""
    if Path(path).suffix.lower() in (".h", ".cc", ".cpp"):
        raise OptionError(f"To export as C, name {Path(path).stem}.c. Its header is put beside it.")
    return Path(path).suffix.lower() == ".c"


@contextmanager
def atomic_write(path: StrPath) -> Iterator[BinaryIO]:
    """Open a file that replaces `path` only once the block has ended without an error."""
    if not is_replaceable(path):
        with Path(path).open("ab") as stream:
            yield stream
        return
    target = Path(path).resolve()
    draft = target.with_name(_draft_name(target, secrets.token_hex(6)))
    try:
        with draft.open("xb") as stream:
            if target.exists():
                shutil.copymode(target, draft)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)
    except OSError as error:
        if error.filename in (None, str(draft)):
            error.filename = os.fspath(path)
        raise
    finally:
        draft.unlink(missing_ok=True)


def remove_drafts(path: StrPath) -> None:
    """Delete what a process that was killed in `atomic_write` has left beside `path`."""
    target = Path(path).resolve()
    for draft in target.parent.glob(_draft_name(target, "*")):
        draft.unlink(missing_ok=True)


def _draft_name(target: Path, mark: str) -> str:
    return f".wingspan-{zlib.crc32(os.fsencode(target.name)):08x}-{mark}.part"


def write_archive(
    path: StrPath, form: str, version: int, manifest: Mapping[str, Any], parts: Mapping[str, bytes]
) -> None:
    """Save `manifest` and `parts` atomically, marked as `version` of the format named `form`."""
    marked = {"format": form, "format_version": version, **manifest}
    members = {MANIFEST: json.dumps(marked, indent=1, allow_nan=False).encode(), **parts}
    _check_size(path, {name: len(content) for name, content in members.items()})
    with atomic_write(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        for name, content in members.items():
            # A bare ZipInfo has a fixed date, so equal content gives equal bytes.
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, compresslevel=1)


def read_archive(path: StrPath, form: str, newest: int) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Return the manifest and parts of a file in the format `form`, up to version `newest`."""
    with Path(path).open("rb") as stream:
        try:
            with zipfile.ZipFile(stream) as archive:
                sizes = {member.filename: member.file_size for member in archive.infolist()}
                _check_size(path, sizes)
                parts = {}
                for name, size in sizes.items():
                    with archive.open(name) as member:
                        parts[name] = member.read(size + 1)  # Bounded, even if the size is false.
            manifest = json.loads(parts.pop(MANIFEST), parse_float=_finite, parse_constant=_finite)
            found, version = manifest["format"], int(manifest["format_version"])
        except ModelFileError:
            raise
        except _DAMAGE as error:
            raise damaged(path, error) from error
    if found != form:
        raise ModelFileError(f"{path} holds a {found!r}, not a {form!r}.")
    if version > newest:
        raise ModelFileError(
            f"{path} is in format version {version}, which is newer than this release reads "
            f"(up to {newest}). Upgrade Wingspan."
        )
    return manifest, parts


def _finite(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise ValueError(f"it holds {text} as a number")
    return value


def damaged(path: StrPath, cause: Exception) -> ModelFileError:
    """The error for a saved file whose content makes no sense."""
    detail = f"it lacks {cause}" if isinstance(cause, KeyError) else cause
    return ModelFileError(
        f"{path} is damaged or is not a Wingspan model ({detail}). Copy it again, or refit."
    )


_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    KeyError,
    OSError,
    OverflowError,
    RuntimeError,
    TypeError,
    ValueError,
)


def _check_size(path: StrPath, sizes: Mapping[str, int]) -> None:
    for what, size, limit in [
        ("content", sum(sizes.values()), MAX_UNPACKED_BYTES),
        ("manifest", sizes.get(MANIFEST, 0), MAX_MANIFEST_BYTES),
    ]:
        if size > limit:
            raise ModelFileError(
                f"The {what} of {path} unpacks to {size:,} bytes, past the limit of {limit:,}."
            )
