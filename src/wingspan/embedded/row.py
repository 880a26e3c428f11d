"""The C for a model that answers for one row at a time, and keeps nothing."""

from collections.abc import Mapping, Sequence

import numpy as np

from wingspan.embedded.library import Library
from wingspan.embedded.storage import Location
from wingspan.units import in_bytes


class RowLibrary(Library):
    """`levels` holds the levels of each input that is a category, by the input's position."""

    template = "row"

    def __init__(self, width: int, levels: Mapping[int, Sequence[str]]) -> None:
        super().__init__()
        self.levels, self.interface.constants["INPUTS"] = levels, width
        self.row = self.tape.storage.bind(Location("row", np.zeros((1, width))))

    def running_costs(self) -> list[str]:
        return [
            f"RAM: {in_bytes(sum(member.bytes for member in self.scratch))} of the stack.",
            f"Operations: {self.tape.source.operations:,} for a row.",
        ]
