"""Builds exported C with a small main program, and runs it here or on an emulated Cortex-M4.

The tests and `microcontrollers.py` share this.
"""

import re
import subprocess
from pathlib import Path

import numpy as np

from wingspan.embedded import operators
from wingspan.embedded.library import StructField
from wingspan.embedded.row import RowLibrary
from wingspan.graph import Graph
from wingspan.lowering.tracing import deliver
from wingspan.trees.ensemble import add_ensemble

STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wshadow", "-Wdouble-promotion", "-Werror"]
SANITISED = "gcc -O1 -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"
CORTEX = (
    "arm-none-eabi-gcc -Os -mcpu=cortex-m4 -mthumb -mfpu=fpv4-sp-d16 -mfloat-abi=hard "
    "-ffunction-sections -fdata-sections -Wl,--gc-sections"
)
QEMU = (
    "qemu-system-arm -M mps2-an386 -display none -serial none -monitor none -nic none -semihosting"
)

# Each answer is written as the call's result, then `out` if there is one, and then the fields.
MAIN = """
#include <stdio.h>
#include "HEADER"
#ifdef __arm__
void _start(void);
static void boot(void) {
    *(volatile uint32_t *)0xE000ED88 |= 15u << 20; /* This turns the floating-point unit on. */
    __asm__ volatile("dsb; isb");
    _start();
}
static const struct { uint32_t stack; void (*reset)(void); } vectors
    __attribute__((section(".vectors"), used)) = {0x400000, boot};
#endif
static FILE *results;
static void put(double value) { fwrite(&value, sizeof value, 1, results); }
int main(void) {
    FILE *given = fopen("inputs.bin", "rb");
    results = fopen("results.bin", "wb");
    BODY
    fclose(given);
    return fclose(results);
}
"""
STEPS = """
    static NAME_state state;
    static float frame[UPPER_INPUTS], out[UPPER_OUTPUTS];
    const NAME_answer *answer = &state.answer;
    NAME_reset(&state);
    while (fread(frame, sizeof frame, 1, given)) {
        put(NAME_step(&state, frame, out));
        for (int i = 0; i < UPPER_OUTPUTS; i++) put((double)out[i]);
        FIELDS
    }
"""
ROWS = """
    static double row[UPPER_INPUTS];
    static NAME_answer answer[1];
    while (fread(row, sizeof row, 1, given)) {
        put(NAME_predict(row, answer));
        FIELDS
    }
"""


def call(command, folder):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr[:5000]
    return done.stdout


def prefix(source):
    return re.search(r"\} (\w+)_answer;", source.with_suffix(".h").read_text())[1]


def fill(text, source):
    name = prefix(source)
    text = text.replace("HEADER", source.with_suffix(".h").name)
    return text.replace("UPPER", name.upper()).replace("NAME", name)


def run(source, inputs, on_cortex=False):
    """Give each row or frame to the C. Return `ok`, `out` and each field of the answers."""
    source, header = Path(source), Path(source).with_suffix(".h").read_text()
    struct = re.search(r"typedef struct \{(.*?)\}", header, re.DOTALL)[1]
    fields = re.findall(r"^    \w+ (\w+)(?:\[(\d+)\])?;", struct, re.MULTILINE)
    puts = "".join(
        f"for (int i = 0; i < {n}; i++) {{ put((double)answer->{field}[i]); }}\n"
        if n
        else f"put((double)answer->{field});\n"
        for field, n in fields
    )
    outputs = re.search(r"^#define \w+_OUTPUTS (\d+)", header, re.MULTILINE)
    body, folder = (STEPS if outputs else ROWS).replace("FIELDS", puts), source.parent
    (folder / "run-main.c").write_text(fill(MAIN.replace("BODY", body), source))
    np.asarray(inputs, np.float32 if outputs else np.float64).tofile(folder / "inputs.bin")

    linking = ["--specs=rdimon.specs", "-Wl,--section-start=.vectors=0,-u,vectors,--no-gc-sections"]
    compiler = [*CORTEX.split(), *linking] if on_cortex else SANITISED.split()
    call([*compiler, *STRICT, source.name, "run-main.c", "-lm", "-o", "program"], folder)
    call([*QEMU.split(), "-kernel", "program"] if on_cortex else ["./program"], folder)

    fields = [("ok", ""), *([("out", outputs[1])] if outputs else []), *fields]
    layout = [(field, np.float64, (int(n),) if n else ()) for field, n in fields]
    return np.fromfile(folder / "results.bin", layout)


def write_trees(nodes, features, outputs, source):
    """Write bare trees as C, whose answer `y` is their sums, to compare them with LightGBM."""
    graph, library = Graph(), RowLibrary(features, {})
    y = add_ensemble(graph, graph.input("x", np.float64, [1, features]), [nodes], outputs)
    graph.output("y", y, np.float64, [1, outputs])
    y = operators.run(library.tape, graph.model(), {"x": library.row})["y"]
    deliver(library.tape, [library.add_answer(StructField("y", y.dtype, outputs), y)])
    return library.write(source)


def cortex_sizes(source):
    """Link only the model and what it calls. Return its flash, its state and its deepest stack."""
    source = Path(source)
    name, folder = prefix(source), source.parent
    is_stream = f"{name}_step(" in source.with_suffix(".h").read_text()
    kept = ["step", "reset"] if is_stream else ["predict"]
    (folder / "run-state.c").write_text(
        fill('#include "HEADER"\nNAME_state state;' if is_stream else "int state;", source)
    )
    roots = f"-Wl,-e,{name}_{kept[0]},-u,{name}_{kept[-1]},-u,state"
    options = ["-nostartfiles", "--specs=nano.specs", "-fstack-usage", roots, "-o", "sized"]
    call([*CORTEX.split(), *options, source.name, "run-state.c", "-lm"], folder)
    text, data, bss = map(int, call(["arm-none-eabi-size", "sized"], folder).split()[6:9])
    frames = (folder / f"sized-{source.stem}.su").read_text().splitlines()
    return text + data, data + bss, sum(int(line.split("\t")[1]) for line in frames)
