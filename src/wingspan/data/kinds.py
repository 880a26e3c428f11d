"""The kinds of data that Wingspan learns from. A new kind is one schema and one entry here."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from wingspan.data.schema import Schema

# The form of a kind's input `x`. It decides which families of learners can take it.
Form = Literal["matrix", "pixels", "timeline", "waveform"]


@dataclass(frozen=True)
class Kind:
    """What is known of a kind of data before any of it is read."""

    name: str
    schema_path: str  # Imported on first use, so that no kind waits for another's libraries.
    form: Form
    noun: str  # What one example is called.
    suffixes: tuple[str, ...] = ()
    options: tuple[str, ...] = ()  # Those options of `fit` that only some kinds take.
    budget: float = 300  # The default, in seconds.
    rows_per_fold: int = 2500  # Data that fills more than five such folds gets up to 20.
    is_media: bool = True  # Whether each example is a file or an array, and not rows of a table.
    reads_unlabelled: bool = False  # Whether rows without a label are part of other rows' input.

    @property
    def schema(self) -> "type[Schema]":
        schema: type[Schema] = resolve_name(self.schema_path)
        return schema


def _suffixes(names: str) -> tuple[str, ...]:
    return tuple(f".{name}" for name in names.split())


DICOM_SUFFIXES = _suffixes("dcm dicom ima")  # Such files may also be the slices of volumes.

TABLE = Kind(
    "table",
    "wingspan.data.table.schema:TableSchema",
    "matrix",
    "row",
    budget=60,
    rows_per_fold=10_000,
    is_media=False,
)
IMAGE = Kind(
    "image",
    "wingspan.data.media.pixels:PixelSchema",
    "pixels",
    "image",
    _suffixes("jpg jpeg jfif png bmp gif tif tiff webp avif heic pgm ppm") + DICOM_SUFFIXES,
    ("size",),
)
VOLUME = Kind(
    "volume", IMAGE.schema_path, "pixels", "volume", _suffixes("nii nii.gz npy"), ("size",)
)
SERIES = Kind(
    "series",
    "wingspan.data.series.schema:SeriesSchema",
    "timeline",
    "recording",
    _suffixes("csv tsv csv.gz tsv.gz parquet jsonl xlsx"),
    ("sequence", "horizon", "window", "labels", "unlabelled"),
    rows_per_fold=2**62,
    is_media=False,
    reads_unlabelled=True,
)
VIDEO = Kind(
    "video",
    "wingspan.data.media.video:VideoSchema",
    "timeline",
    "clip",
    _suffixes("mp4 avi mov mkv webm m4v mpg mpeg wmv flv 3gp ogv ts mts m2ts"),
    ("window", "size", "labels", "unlabelled"),
)
AUDIO = Kind(
    "audio",
    "wingspan.data.sound.schema:SoundSchema",
    "waveform",
    "sound",
    _suffixes("wav wave flac mp3 ogg oga opus m4a aac aif aiff au caf wma"),
    ("window", "labels", "unlabelled"),
)
FORECAST = Kind(
    "forecast",
    "wingspan.data.panel.schema:ForecastSchema",
    "timeline",
    "forecast",
    SERIES.suffixes,
    ("known",),
    budget=60,
    is_media=False,
)

_KINDS = [
    TABLE,
    IMAGE,
    VOLUME,
    SERIES,
    VIDEO,
    AUDIO,
    FORECAST,
]
KINDS = {kind.name: kind for kind in _KINDS}


def implied_kind(options: Iterable[str]) -> str | None:
    """Return the name of the one kind that takes one of these options, if there is such a kind."""
    takers = ([kind.name for kind in KINDS.values() if name in kind.options] for name in options)
    return next((names[0] for names in takers if len(names) == 1), None)


def media_kinds() -> list[str]:
    return [name for name, kind in KINDS.items() if kind.is_media]


def kind_of_file(name: str) -> str | None:
    """Return the name of the kind that a file's suffix suggests."""
    return next(
        (kind.name for kind in KINDS.values() if name.lower().endswith(kind.suffixes)), None
    )


def commonest_kind(names: Iterable[str], kinds: Sequence[str]) -> str | None:
    """Return the one of `kinds` that most of the files' suffixes suggest, if any does."""
    counts = Counter(kind for kind in map(kind_of_file, names) if kind in kinds)
    return max(counts, key=counts.__getitem__, default=None)
