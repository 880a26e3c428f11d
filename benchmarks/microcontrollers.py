"""Exported C, and fits under limits: python benchmarks/microcontrollers.py FOLDER [NAME...]

It needs gcc, arm-none-eabi-gcc and qemu-system-arm. Models are kept in FOLDER, and are fitted only
if they are not there yet. Speeds are in processor time, and each is the best of several runs.
"""

import sys
import time
from pathlib import Path

import c_runner as c
import lightgbm
import numpy as np
import pandas as pd
from table_sets import data_folder

import wingspan
from wingspan.trees.ensemble import from_lightgbm

DATA = data_folder()
TIMED = """
#include <stdio.h>
#include <time.h>
#include "HEADER"
DECLARATIONS
int main(void) {
    FILE *given = fopen("inputs.bin", "rb");
    const size_t count = fread(rows, sizeof *rows, sizeof rows / sizeof *rows, given);
    double best = 1e9;
    SET_UP;
    for (int round = 0; round < 9; round++) {
        const clock_t start = clock();
        for (size_t i = 0; i < count; i++) CALL;
        const double seconds = (double)(clock() - start) / CLOCKS_PER_SEC / count;
        best = seconds < best ? seconds : best;
    }
    printf("%g", best);
}
"""
STEP = (
    "static float rows[50000][UPPER_INPUTS], out[UPPER_OUTPUTS]; static NAME_state state;",
    "NAME_reset(&state)",
    "NAME_step(&state, rows[i], out)",
)
ROWS = "static double rows[50000][UPPER_INPUTS];"
PREDICT = f"{ROWS} static NAME_answer answer;", "", "NAME_predict(rows[i], &answer)"
# LightGBM's quickest way for one row, which is called from C with its settings made in advance.
LIGHTGBM = (
    f"{ROWS} void *booster, *fast; int rounds; int64_t length; double out[100];"
    "int LGBM_BoosterCreateFromModelfile(), LGBM_BoosterPredictForMatSingleRowFastInit(),"
    "LGBM_BoosterPredictForMatSingleRowFast();",
    'LGBM_BoosterCreateFromModelfile("booster.txt", &rounds, &booster);'
    "LGBM_BoosterPredictForMatSingleRowFastInit("
    'booster, 1, 0, -1, 1, UPPER_INPUTS, "num_threads=1", &fast)',
    "LGBM_BoosterPredictForMatSingleRowFast(fast, rows[i], &length, out)",
)


def in_c(source, inputs, parts, *linked):
    """Return the microseconds for a call, when built with plain `gcc -O2`."""
    text = TIMED
    for name, part in zip(["DECLARATIONS", "SET_UP", "CALL"], parts, strict=True):
        text = text.replace(name, part)
    source.with_name("timed.c").write_text(c.fill(text, source))
    np.ascontiguousarray(inputs).tofile(source.with_name("inputs.bin"))
    c.call(["gcc", "-O2", source.name, "timed.c", *linked, "-lm", "-o", "timed"], source.parent)
    return 1e6 * float(c.call(["./timed"], source.parent))


def in_python(call, items):
    rounds = []
    for _ in range(9):
        start = time.process_time()
        for item in items:
            call(item)
        rounds.append(time.process_time() - start)
    return 1e6 * min(rounds) / len(items)


def fitted(path, data, **options):
    if not path.exists():
        wingspan.fit(data, jobs=1, output=path, **options)
    return wingspan.load(path, threads=1)


def footprint(source):
    flash, state, stack = c.cortex_sizes(source)
    return f"{flash / 1e3:.1f} kB of flash, {(state + stack) / 1e3:.1f} kB of RAM"


def sensors(work):
    people = list(map(pd.read_csv, sorted((DATA / "har-continuous").iterdir())))
    roles = {"target": "activity", "group": "subject", "time": "time_s", "kind": "series"}
    model = fitted(work / "har.wing", pd.concat(people[:4]), **roles, budget=120)
    recordings = [each[model.content.schema.names].to_numpy(np.float32) for each in people[4:]]
    truth, expected = pd.concat(people[4:]).activity, model.predict_proba(pd.concat(people[4:]))
    streamer = wingspan.streaming.Streamer(model.content.program)
    runner = in_python(streamer.step, list(recordings[0][:4000, None]))
    print(f"har-continuous, {model.summary['model']}: the runner takes {runner:.2f} us a step")
    for int8 in (False, True):
        model.export(source := work / "har.c", int8=int8)
        found = np.concatenate([c.run(source, each) for each in recordings])
        is_right = model.classes[found["label"].astype(int)] == truth
        print(
            f"  int8={int8}: accuracy {is_right[truth.notna()].mean():.2%}, {footprint(source)}, "
            f"{in_c(source, recordings[0], STEP):.2f} us a step, "
            f"off by {np.abs(found['out'] - expected).max():.1g}"
        )


def keywords(work):
    labels = pd.read_csv(DATA / "spoken-digits" / "labels.csv")
    labels["file"] = [str(DATA / "spoken-digits" / name) for name in labels.file]
    train, test = labels.drop(labels.index[::5]), labels[::5]
    options = {"target": "digit", "kind": "audio", "model": "cnn", "budget": 120}
    model = fitted(work / "digits.wing", train, **options)
    noise = np.random.default_rng(0).normal(0, 0.1, 16_000).astype(np.float32)
    for options in ({}, {"int8": True, "test": test}):
        notes = model.export(source := work / "digits.c", **options)
        seconds = 1e-6 * in_c(source, noise, STEP) * model.content.schema.rate
        print(f"spoken-digits: {footprint(source)}, {1 / seconds:.0f}x real time.", *notes[2:])


def trees(work):
    library = Path(lightgbm.__file__).parent / "lib" / "lib_lightgbm.so"
    adult = pd.read_csv(DATA / "adult" / "train.csv.gz", header=None)
    houses = pd.read_csv(DATA / "california-housing" / "housing.csv.gz")
    for name, table, target in [("adult", adult, 14), ("california", houses, "median_house_value")]:
        texts = table.select_dtypes(exclude="number")
        table = table.copy()
        table[texts.columns] = texts.apply(lambda column: column.factorize()[0])
        y, x = table.pop(target), table.to_numpy(float)
        categories = [i for i, column in enumerate(table) if column in texts]
        settings = {"num_threads": 1, "verbose": -1, "learning_rate": 0.05}
        settings["objective"] = "binary" if target in texts else "l2"
        booster = lightgbm.train(
            settings, lightgbm.Dataset(x, y, categorical_feature=categories), 500
        )
        booster.save_model(work / "booster.txt")
        nodes = from_lightgbm(booster.model_to_string(), 0, 1, np.zeros(x.shape[1]))
        c.write_trees(nodes, x.shape[1], 1, source := work / "trees.c")
        rows = np.random.default_rng(0).permutation(x)[:2000]
        ours = in_c(source, rows, PREDICT)
        theirs = in_c(source, rows, LIGHTGBM, str(library), f"-Wl,-rpath,{library.parent}")
        python = in_python(lambda row, b=booster: b.predict(row, num_threads=1), rows[:300, None])
        print(
            f"{name}, 500 trees: {ours:.1f} us a row, {footprint(source)}; "
            f"LightGBM {theirs:.1f} us from C and {python:.1f} us from Python"
        )


def limits(work):
    adult = {"target": "last", "test": DATA / "adult" / "test.csv.gz", "budget": 120}
    adult["relabel"] = {"<=50K.": "<=50K", ">50K.": ">50K"}
    photos = {"test": DATA / "ants-bees" / "val"}
    for data, options, every in [
        ("ants-bees/train", photos, [{"max_size": "10MB"}, {"max_size": "4MB"}]),
        ("adult/train.csv.gz", adult, [{"max_size": "200kB"}, {"max_size": "30kB"}]),
        ("adult/train.csv.gz", adult, [{"max_latency": "100us"}]),
    ]:
        for limit in every:
            name = "-".join([Path(data).parts[0], *limit.values()])
            summary = fitted(work / f"{name}.wing", DATA / data, **options, **limit).summary
            scores, found = summary["test"]["metrics"], summary["limits"]
            print(
                f"{name}: {summary['model']} {list(summary['members'])}, {found['size']:,} bytes, "
                f"{1e6 * found['latency']:.0f} us, log loss {scores['log_loss']['value']:.4f}, "
                f"accuracy {scores['accuracy']['value']:.1%}, in {summary['seconds']:.0f} s"
            )


if __name__ == "__main__":
    folder, *names = sys.argv[1:]
    Path(folder).mkdir(exist_ok=True)
    for each in (sensors, keywords, trees, limits):
        if not names or each.__name__ in names:
            each(Path(folder).resolve())
