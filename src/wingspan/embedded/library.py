"""A source file and its header: what they declare, what they cost, and writing them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from wingspan import files
from wingspan.embedded import spelling
from wingspan.embedded.storage import Location, scratch_name
from wingspan.embedded.tape import SourceTape
from wingspan.errors import OptionError
from wingspan.keywords import phrased
from wingspan.lowering.tape import View, element_of
from wingspan.units import in_bytes

_MARK = "Written by Wingspan."
_SYSTEM_HEADERS = r"features|float|limits|math|std[a-z]{2,4}|strings?|time"
# Bytes of Thumb-2 code, as GCC builds it at -Os: for each statement, for the functions around them,
# for arithmetic in double precision, and for each of newlib's functions.
_STATEMENT, _AROUND, _DOUBLES, _FUNCTION, _WAVE = 18, 400, 2600, 900, 4000


@dataclass(frozen=True)
class StructField:
    """A field of a struct. Without a length, it is a scalar."""

    name: str
    dtype: np.dtype[Any]
    length: int | None
    meaning: str = ""

    @property
    def bytes(self) -> int:
        return self.dtype.itemsize * (self.length or 1)

    def declaration(self) -> str:
        text = f"{spelling.type_of(self.dtype)} {self.name}"
        text += ";" if self.length is None else f"[{self.length}];"
        return f"{text} {spelling.comment([self.meaning])}" if self.meaning else text


@dataclass
class Interface:
    """What the header says. Any text in it may be the user's."""

    about: list[str] = field(default_factory=list)
    """The paragraphs of its first comment."""
    constants: dict[str, int] = field(default_factory=dict)
    names: dict[str, Sequence[str]] = field(default_factory=dict)
    """Arrays of strings, such as the classes."""


class Library:
    """A subclass has a template for each file, and records a graph on `tape`."""

    template: str
    scratch_prefix, answer_prefix = "", "answer->"

    def __init__(self) -> None:
        self.tape, self.interface = SourceTape(self.scratch_prefix), Interface()
        self.answer: list[StructField] = []
        self.notes: list[str] = []
        """These follow the footprint."""

    @property
    def scratch(self) -> list[StructField]:
        sizes = sorted(self.tape.storage.scratch.items(), key=lambda item: -item[0].itemsize)
        return [StructField(scratch_name(dtype), dtype, length) for dtype, length in sizes]

    def add_answer(self, member: StructField, result: View) -> tuple[View, View]:
        """Add a field to the answer. Return its view, and the result in the field's type."""
        self.answer.append(member)
        if result.dtype != member.dtype:
            cast = (f"to {element_of(member.dtype)}", 0)
            result = self.tape.compute(cast, result, dtype=member.dtype)
        standing, is_scalar = np.zeros(member.length or 1, member.dtype), member.length is None
        place = Location(self.answer_prefix + member.name, standing, is_scalar=is_scalar)
        return self.tape.storage.bind(place), result

    def footprint(self) -> list[str]:
        """Say what the code needs of flash, RAM and arithmetic."""
        source = self.tape.source
        tables = sum(table.values.nbytes for table in source.tables.values())
        text = "\n".join([*source.functions.values(), *source.lines])
        called = set(re.findall(r"\b(atan|cos|erf|exp|expm1|log|log1p|pow|sin|tanh)(f?)\(", text))
        code = _AROUND + _STATEMENT * text.count(";") + _DOUBLES * ("double" in text)
        code += sum(_WAVE if name in ("cos", "sin") else _FUNCTION for name, _ in called)
        return [
            f"Flash: about {in_bytes(tables + code)}, of which {in_bytes(tables)} are weights.",
            *self.running_costs(),
            *map(phrased, self.notes),
        ]

    def running_costs(self) -> list[str]:
        """Say what a call needs of RAM and arithmetic."""
        raise NotImplementedError

    def write(self, path: files.StrPath) -> list[str]:
        """Write `NAME.c` and `NAME.h`, and return the footprint."""
        header, footprint = header_for(path), self.footprint()
        name = spelling.identifier(header.stem)
        values: Mapping[str, Any] = {
            "it": self,
            "name": name,
            "NAME": name.upper(),
            "header": header.name,
            "about": [_MARK, "", *self.interface.about, "", *footprint],
            "mark": _MARK,
        }
        texts = [_TEMPLATES.get_template(f"{self.template}.{end}").render(values) for end in "ch"]
        with files.atomic_write(path) as first, files.atomic_write(header) as second:
            first.write(texts[0].encode())
            second.write(texts[1].encode())
        return footprint


def header_for(path: files.StrPath) -> Path:
    """Return the header's path, once it is known to be a usable name, and no file of the user's."""
    header = Path(path).with_suffix(".h")
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.+ -]*", header.stem):
        raise OptionError(
            f"{Path(path).name!r} cannot name a C file and its header. Use ASCII letters, digits "
            "and underscores."
        )
    if re.fullmatch(_SYSTEM_HEADERS, header.stem.lower()):
        raise OptionError(f"{header.name} would hide C's own header of that name. Choose another.")
    if header.exists() and not (header.is_file() and _MARK.encode() in header.read_bytes()[:80]):
        raise OptionError(
            f"{header} would be replaced, and Wingspan did not write it. Move it, or choose "
            "another name."
        )
    return header


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("wingspan.embedded"),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters |= {
    "c_string": spelling.string,
    "c_comment": spelling.comment,
    "c_number": spelling.number,
    "c_type": spelling.type_of,
}
