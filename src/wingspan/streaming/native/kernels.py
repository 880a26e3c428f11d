"""The machine code of the native runner: loops over strided arrays, compiled on first use.

A kernel is particular to a formula, its types and the kind of each innermost stride. It reads its
sizes, strides and addresses from a row of whole numbers, so one kernel serves many nodes. An
address is two numbers: which of the current phase's bases it counts from, and an offset. Nothing
but an index is checked here: `tape` derives every row from NumPy views, which cannot leave their
arrays.
"""

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

from wingspan.lowering.tape import NEUTRAL, Step, Tree, UnsuitedError
from wingspan.streaming.native.formulas import FORMULAS, cast
from wingspan.streaming.native.ir import Function, Register, has_wide_vectors

LANES = 16 if has_wide_vectors() else 8
PANEL_VECTORS, ACCUMULATORS = (4, 24) if has_wide_vectors() else (3, 12)
"""A tile of a matrix product is at most this wide, and holds at most this many vectors."""

_BYTES = {"i1": 1, "i32": 4, "float": 4, "i64": 8, "double": 8}


class _Row:
    """Reads a kernel's numbers in order."""

    def __init__(self, function: Function) -> None:
        self._function, self._place = function, 0

    def numbers(self, count: int) -> list[Register]:
        start, self._place = self._place, self._place + count
        return [
            self._function.load(self._function.first + 8 * n, "i64")
            for n in range(start, self._place)
        ]

    def address(self) -> Register:
        base, offset = self.numbers(2)
        return self._function.load(self._function.second + base * 8, "ptr") + offset


@dataclass(frozen=True)
class _InnerAxis:
    """The innermost axis of an operand."""

    element: str
    step: Step
    stride: Register | None = None

    def load(self, start: Register, index: Register, mask: Register | None) -> Register:
        function, stored = start.function, "i8" if self.element == "i1" else self.element
        if self.step == "fixed":
            value = function.load(start, stored).spread(LANES)
        elif self.step == "dense" and mask is None:
            value = function.load(start + index * _BYTES[self.element], stored, LANES)
        else:
            zeros = function.constant(0, stored, LANES)
            name, place, mask = self._masked("load", "gather", zeros, start, index, mask)
            value = function.call(name, zeros, place, function.constant(1, "i32"), mask, zeros)
        return ~value.equals(0) if self.element == "i1" else value

    def store(
        self, value: Register, start: Register, index: Register, mask: Register | None
    ) -> None:
        function = start.function
        if value.element != self.element:
            raise UnsuitedError
        value = value.convert("zext", "i8") if self.element == "i1" else value
        if self.step == "dense" and mask is None:
            function.emit(f"store {value}, {start + index * _BYTES[self.element]}, align 1")
        else:
            name, place, mask = self._masked("store", "scatter", value, start, index, mask)
            function.call(name, None, value, place, function.constant(1, "i32"), mask)

    def _masked(
        self,
        dense: str,
        strided: str,
        like: Register,
        start: Register,
        index: Register,
        mask: Register | None,
    ) -> tuple[str, Register, Register]:
        """The intrinsic for a masked access, its address and its mask."""
        mask = mask or start.function.constant(1, "i1", LANES)
        if self.step == "dense":
            return (
                f"llvm.masked.{dense}.{like.suffix}.p0",
                start + index * _BYTES[self.element],
                mask,
            )
        assert self.stride
        offsets = start.function.lane_numbers(LANES) * self.stride.spread(LANES)
        return (
            f"llvm.masked.{strided}.{like.suffix}.v{LANES}p0",
            start + index * self.stride + offsets,
            mask,
        )


def _first_lanes(count: Register) -> Register:
    lanes = count.function.lane_numbers(LANES, "i32")
    return lanes < count.convert("trunc", "i32").spread(LANES)


def _sweep(
    size: Register,
    visit: Callable[[Register, Register | None, list[Register]], list[Register]],
    carried: Sequence[Register] = (),
) -> list[Register]:
    """Call `visit(index, mask, carried)` for each whole vector of a run, and then for its rest."""
    function, whole = size.function, size & -LANES
    held = function.loop(whole, lambda index, held: visit(index, None, held), carried, LANES)
    rest = size - whole
    return function.loop(rest, lambda _, held: visit(whole, _first_lanes(rest), held), held, LANES)


def _nest(
    sizes: Sequence[Register],
    starts: Sequence[Register],
    strides: Sequence[Sequence[Register]],
    visit: Callable[[Sequence[Register]], None],
) -> None:
    """Call `visit` with each operand's address, for every index of some outer axes."""
    if not sizes:
        visit(starts)
        return

    def turn(index: Register, addresses: list[Register]) -> list[Register]:
        _nest(sizes[1:], addresses, [own[1:] for own in strides], visit)
        return [address + own[0] for address, own in zip(addresses, strides, strict=True)]

    sizes[0].function.loop(sizes[0], turn, starts)


def _evaluate(tree: Tree, inputs: Sequence[Register]) -> Register:
    if isinstance(tree, int):
        return inputs[tree]
    name, arguments = tree[0], [_evaluate(item, inputs) for item in tree[1:]]
    return cast(arguments[0], name[3:]) if name.startswith("to ") else FORMULAS[name](*arguments)


@cache
def map_kernel(
    tree: Tree, operands: tuple[tuple[str, Step], ...], depth: int, reduction: str
) -> int:
    """Evaluate a formula over `depth` outer axes and an inner one, into the first operand.

    With a `reduction`, each inner run gives one number. The row holds the sizes, and then each
    operand's address and strides.
    """
    function = Function()
    row = _Row(function)
    *sizes, size = row.numbers(depth + 1)
    starts, strides = zip(*((row.address(), row.numbers(depth + 1)) for _ in operands), strict=True)
    out, *runs = (
        _InnerAxis(*operand, own[-1]) for operand, own in zip(operands, strides, strict=True)
    )

    def run(addresses: Sequence[Register]) -> None:
        def visit(index: Register, mask: Register | None, held: list[Register]) -> list[Register]:
            pairs = zip(runs, addresses[1:], strict=True)
            value = _evaluate(tree, [item.load(start, index, mask) for item, start in pairs])
            if not reduction:
                out.store(value, addresses[0], index, mask)
                return []
            total = FORMULAS[reduction](held[0], value)
            return [mask.choose(total, held[0]) if mask else total]

        if not reduction:
            _sweep(size, visit)
            return
        (total,) = _sweep(size, visit, [function.constant(NEUTRAL[reduction], out.element, LANES)])
        function.emit(f"store {_across_lanes(total, FORMULAS[reduction])}, {addresses[0]}, align 1")

    _nest(sizes, starts, strides, run)
    return function.compile()


def _across_lanes(vector: Register, combine: Callable[..., Register]) -> Register:
    emit = vector.function.emit
    while (half := vector.lanes // 2) > 0:
        halves = []
        for start in (0, half):
            order = ", ".join(f"i32 {lane}" for lane in range(start, start + half))
            text = f"shufflevector {vector}, {vector}, <{half} x i32> <{order}>"
            halves.append(emit(text, vector.element, half))
        vector = combine(*halves)
    return emit(f"extractelement {vector}, i32 0", vector.element)


@cache
def gather_kernel(element: str, steps: tuple[Step, Step]) -> int:
    """`out[i, j] = table[i, index[j]]`, for runs along a third axis. It fails on a bad index.

    The row holds the three sizes and the table's length, and then each operand's address and
    strides.
    """
    function = Function()
    row = _Row(function)
    *sizes, size, length = row.numbers(4)
    starts, strides = zip(*((row.address(), row.numbers(3)) for _ in range(3)), strict=True)
    (pitch,) = row.numbers(1)
    out, table = (
        _InnerAxis(element, step, own[-1]) for step, own in zip(steps, strides, strict=False)
    )

    def run(addresses: Sequence[Register]) -> None:
        place = function.load(addresses[2], "i64")
        place = (place < 0).choose(place + length, place)
        function.return_if((place < 0) | (length <= place), -1)
        source = addresses[1] + place * pitch

        def visit(index: Register, mask: Register | None, _: list[Register]) -> list[Register]:
            out.store(table.load(source, index, mask), addresses[0], index, mask)
            return []

        if steps[0] == "fixed":  # The runs have one element each.
            stored = "i8" if element == "i1" else element
            function.emit(f"store {function.load(source, stored)}, {addresses[0]}, align 1")
        else:
            _sweep(size, visit)

    _nest(sizes, starts, strides, run)
    return function.compile()


@cache
def product_kernel(rows: int, vectors: int, ragged: bool, bias: Step | None) -> int:
    """`out = a @ b + bias` in tiles of `rows` by `vectors`, whose sums stay in registers.

    The columns of `b` come in panels, each as wide as a tile. The last vector of a `ragged` tile
    has only some of its lanes. The last tile down a panel moves up to fit. The row holds the sizes
    (batch, panels, rows, depth, lanes), and then each operand's address and strides (batch, panel,
    row).
    """
    function = Function()
    row = _Row(function)
    *sizes, height, depth, lanes = row.numbers(5)
    starts, strides = zip(
        *((row.address(), row.numbers(3)) for _ in range(4 if bias else 3)), strict=True
    )
    (a_step,) = row.numbers(1)
    dense, zero = _InnerAxis("float", "dense"), function.constant(0)
    masks = [None] * (vectors - 1) + [_first_lanes(lanes) if ragged else None]
    cells = [(r, v, function.constant(v * LANES)) for r in range(rows) for v in range(vectors)]

    def panel(addresses: Sequence[Register]) -> None:
        def tile(top: Register, _: list[Register]) -> None:
            top = top.call("smin", height - rows)
            out, a, _unused, *shift = (
                [start + (top + r) * own[2] for r in range(rows)]
                for start, own in zip(addresses, strides, strict=True)
            )
            sums = [
                _InnerAxis("float", bias).load(shift[0][r], at, masks[v])
                if bias
                else function.constant(0, "float", LANES)
                for r, v, at in cells
            ]

            def add_one(_: Register, held: list[Register]) -> list[Register]:
                b, offset, *totals = held
                loaded = [dense.load(b, at, masks[v]) for _, v, at in cells[:vectors]]
                following = []
                for r in range(rows):
                    factor = function.load(a[r] + offset, "float").spread(LANES)
                    pairs = zip(loaded, totals[r * vectors :], strict=False)
                    following += [factor.call("fmuladd", column, total) for column, total in pairs]
                return [b + strides[2][2], offset + a_step, *following]

            sums = function.loop(depth, add_one, [addresses[2], zero, *sums])[2:]
            for (r, v, at), total in zip(cells, sums, strict=True):
                dense.store(total, out[r], at, masks[v])

        function.loop(height, tile, step=rows)

    _nest(sizes, starts, strides, panel)
    return function.compile()


@cache
def skip_kernel() -> int:
    """Unless a flag is set, skip some bytes of the tape. The row holds the flag and that number."""
    function = Function()
    row = _Row(function)
    flag, (size,) = function.load(row.address(), "i8"), row.numbers(1)
    function.return_if(flag.equals(0), size)
    return function.compile()


@cache
def driver() -> Callable[[int, int], int]:
    """A function of a tape's address and a phase's bases, which gives 0 unless a kernel failed.

    Each row of a tape follows its kernel's address and its own size in bytes. An address of 0 ends
    the tape. A kernel gives -1 if it fails, and otherwise the number of further bytes to skip.
    """
    function = Function()

    def run(_: Register, held: list[Register]) -> list[Register]:
        (place,) = held
        function.return_if(function.load(place, "i64").equals(0), 0)
        kernel, size = function.load(place, "ptr"), function.load(place + 8, "i64")
        status = function.emit(f"call i64 {kernel.name}({place + 16}, {function.second})", "i64")
        function.return_if(status < 0, status)
        return [place + (size + status)]

    function.loop(function.constant(2**62), run, [function.first])
    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p)(function.compile())
