"""Writes functions in LLVM's assembly language, and compiles them for this processor."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import count
from threading import Lock
from typing import Any

import numpy as np
from llvmlite import binding  # type: ignore[import-untyped, unused-ignore]

from wingspan.lowering.tape import UnsuitedError

_SUFFIXES = {"float": "f32", "double": "f64"}
_FROM_THE_SYSTEM = ("ceil", "cos", "exp", "floor", "log", "pow", "rint", "sin")
_LOCK = Lock()
_NAMES = count()


@dataclass(frozen=True)
class Register:
    """A scalar, or a vector of `lanes` elements. Python's operators emit instructions on it."""

    function: "Function"
    name: str
    element: str
    lanes: int = 0

    @property
    def type(self) -> str:
        return f"<{self.lanes} x {self.element}>" if self.lanes else self.element

    @property
    def suffix(self) -> str:
        """The type as it is written in the name of an intrinsic."""
        element = _SUFFIXES.get(self.element, self.element)
        return f"v{self.lanes}{element}" if self.lanes else element

    @property
    def is_float(self) -> bool:
        return self.element in _SUFFIXES

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def like(self, value: "Term") -> "Register":
        """A number as a constant of this register's type."""
        if isinstance(value, Register):
            return value
        return self.function.constant(value, self.element, self.lanes)

    def apply(self, on_floats: str, on_integers: str, other: "Term") -> "Register":
        operation = on_floats if self.is_float else on_integers
        element = "i1" if "cmp" in operation else self.element
        text = f"{operation} {self}, {self.like(other).name}"
        return self.function.emit(text, element, self.lanes)

    def call(self, intrinsic: str, *others: "Term") -> "Register":
        if intrinsic in _FROM_THE_SYSTEM:  # LLVM would end the process if it could not find one.
            with _LOCK:
                _engine()
            if not binding.address_of_symbol(intrinsic + ("f" if self.element == "float" else "")):
                raise UnsuitedError
        arguments = [self, *map(self.like, others)]
        return self.function.call(f"llvm.{intrinsic}.{self.suffix}", self, *arguments)

    def convert(self, operation: str, element: str) -> "Register":
        wanted = Register(self.function, "", element, self.lanes)
        return self.function.emit(f"{operation} {self} to {wanted.type}", element, self.lanes)

    def choose(self, yes: "Register", no: "Term") -> "Register":
        """`yes` where this flag is set, and `no` elsewhere."""
        return self.function.emit(f"select {self}, {yes}, {yes.like(no)}", yes.element, yes.lanes)

    def spread(self, lanes: int) -> "Register":
        """A vector that holds this scalar in every lane."""
        emit, kind = self.function.emit, f"<{lanes} x {self.element}>"
        one = emit(f"insertelement {kind} poison, {self}, i32 0", self.element, lanes)
        order = f"<{lanes} x i32> zeroinitializer"
        return emit(f"shufflevector {one}, {kind} poison, {order}", self.element, lanes)

    def equals(self, other: "Term") -> "Register":
        return self.apply("fcmp oeq", "icmp eq", other)

    def __add__(self, other: "Term") -> "Register":
        if self.element == "ptr":
            offset = self.function.constant(0).like(other)
            text = f"getelementptr i8, {self}, {offset}"
            return self.function.emit(text, "ptr", offset.lanes)
        return self.apply("fadd contract", "add", other)

    def __sub__(self, other: "Term") -> "Register":
        return self.apply("fsub contract", "sub", other)

    def __mul__(self, other: "Term") -> "Register":
        return self.apply("fmul contract", "mul", other)

    def __truediv__(self, other: "Term") -> "Register":
        return self.apply("fdiv", "sdiv", other)

    def __neg__(self) -> "Register":
        return self * -1

    def __lt__(self, other: "Term") -> "Register":
        return self.apply("fcmp olt", "icmp slt", other)

    def __le__(self, other: "Term") -> "Register":
        return self.apply("fcmp ole", "icmp sle", other)

    def __gt__(self, other: "Term") -> "Register":
        return self.apply("fcmp ogt", "icmp sgt", other)

    def __and__(self, other: "Term") -> "Register":
        return self.apply("", "and", other)

    def __or__(self, other: "Term") -> "Register":
        return self.apply("", "or", other)

    def __invert__(self) -> "Register":
        return self.apply("", "xor", 1)


Term = Register | float
Body = Callable[[Register, list[Register]], Sequence[Register] | None]


class Function:
    """A function of two pointers, `first` and `second`. It returns a status, usually 0."""

    def __init__(self) -> None:
        self.first, self.second = Register(self, "%first", "ptr"), Register(self, "%second", "ptr")
        self._lines, self._block, self._ids = ["entry:"], "entry", count()
        self._declarations: set[str] = set()

    def emit(self, text: str, element: str = "void", lanes: int = 0) -> Register:
        name = f"%v{next(self._ids)}"
        self._lines.append(text if element == "void" else f"{name} = {text}")
        return Register(self, name, element, lanes)

    def constant(self, value: float, element: str = "i64", lanes: int = 0) -> Register:
        if element in _SUFFIXES:  # LLVM writes both kinds of float as the bits of a double.
            exact = np.float64(np.float32(value) if element == "float" else value)
            text = f"0x{int(exact.view(np.uint64)):016X}"
        else:
            text = str(int(value))
        name = "<" + ", ".join([f"{element} {text}"] * lanes) + ">" if lanes else text
        return Register(self, name, element, lanes)

    def lane_numbers(self, lanes: int, element: str = "i64") -> Register:
        numbers = ", ".join(f"{element} {lane}" for lane in range(lanes))
        return Register(self, f"<{numbers}>", element, lanes)

    def call(self, name: str, like: Register | None, *arguments: Register) -> Register:
        """Call an intrinsic, whose result has the type of `like`."""
        result = like or Register(self, "", "void")
        self._declarations.add(
            f"declare {result.type} @{name}({', '.join(x.type for x in arguments)})"
        )
        text = f"call {result.type} @{name}({', '.join(map(str, arguments))})"
        return self.emit(text, result.element, result.lanes)

    def load(self, address: Register, element: str, lanes: int = 0) -> Register:
        kind = Register(self, "", element, lanes).type
        return self.emit(f"load {kind}, {address}, align 1", element, lanes)

    def loop(
        self, stop: Register, body: Body, carried: Sequence[Register] = (), step: int = 1
    ) -> list[Register]:
        """Run `body(index, carried)`, which gives the next `carried`, from 0 up to `stop`."""
        head, inside, end = (f"b{next(self._ids)}" for _ in range(3))
        before, initial = self._block, [self.constant(0), *carried]
        self._jump(f"br label %{head}", head)
        place = len(self._lines)
        index, *held = merged = [self.emit("phi", item.element, item.lanes) for item in initial]
        self._jump(f"br {index < stop}, label %{inside}, label %{end}", inside)
        following = [*(body(index, held) or ())]
        following.insert(0, index + step)
        for offset, (item, first, later) in enumerate(zip(merged, initial, following, strict=True)):
            sources = f"[{first.name}, %{before}], [{later.name}, %{self._block}]"
            self._lines[place + offset] = f"{item.name} = phi {item.type} {sources}"
        self._jump(f"br label %{head}", end)
        return held

    def return_if(self, flag: Register, status: Register | int) -> None:
        leaving, staying = (f"b{next(self._ids)}" for _ in range(2))
        self._jump(f"br {flag}, label %{leaving}, label %{staying}", leaving)
        self._jump(f"ret {self.constant(0).like(status)}", staying)

    def compile(self) -> int:
        """The address of the function's machine code, which stays for the life of the process."""
        name = f"kernel{next(_NAMES)}"
        head = f"define i64 @{name}(ptr %first, ptr %second) nounwind {{"
        text = "\n".join([*self._declarations, head, *self._lines, "ret i64 0", "}"])
        with _LOCK:
            engine = _engine()
            engine.add_module(binding.parse_assembly(text))
            engine.finalize_object()
            return int(engine.get_function_address(name))

    def _jump(self, instruction: str, block: str) -> None:
        """End the current block, and begin the named one."""
        self._lines += [instruction, f"{block}:"]
        self._block = block


@cache
def _features() -> str:
    try:
        return str(binding.get_host_cpu_features().flatten())
    except RuntimeError:  # LLVM cannot tell on every system.
        return ""


def has_wide_vectors() -> bool:
    """Whether the processor has 32 registers of 16 floats."""
    return "+avx512vl" in _features()


@cache
def _engine() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    machine = target.create_target_machine(
        binding.get_host_cpu_name(), _features(), opt=2, jit=True
    )
    return binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
