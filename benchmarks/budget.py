"""Wall-clock time of the whole command against its budget: python benchmarks/budget.py [WORD...]

Run it twice on a new machine, since downloads and first-time compilation are outside the budget.
"""

import sys
import tempfile

from command import run
from table_sets import data_folder

RUNS = [
    ("titanic/titanic.csv --target Survived", 5),
    ("adult/train.csv.gz --target last", 10),
    ("letter/letter.csv.gz --target letter", 10),
    ("wind-turbine/T1.csv.gz --target ActivePower --time Date/Time", 15),
    ("mnist/train.npz --test mnist/test.npz", 30),
    ("cifar10-subset", 60),
    ("ants-bees", 30),
    ("adrenal-mnist-3d/train_32.npz", 30),
    ("har-windows/train.npz --group subject", 20),
    ("har-continuous --target activity --group subject --time time_s", 30),
    ("wind-turbine/T1.csv.gz --target ActivePower --time Date/Time --kind series --horizon 6", 20),
    ("weizmann-rgb/labels.csv --target action --group subject", 30),
    ("weizmann-silhouettes/labels.csv --target action --group subject", 60),
    ("surveillance-fights/labels.csv --target label --group source", 60),
]


def main():
    print("| `fit` | Budget | Seconds | Allowed |\n|---|---|---|---|")
    for line, budget in RUNS:
        if sys.argv[1:] and not any(word in line for word in sys.argv[1:]):
            continue
        words = line.replace("--test ", f"--test {data_folder()}/").split()
        words[0] = str(data_folder() / words[0])
        with tempfile.TemporaryDirectory() as folder:
            took, _ = run("-m", "wingspan", "fit", *words, f"--budget={budget}", f"-o{folder}/m")
        print(f"| `{line}` | {budget} | {took:.1f} | {1.1 * budget + 3:.1f} |", flush=True)


if __name__ == "__main__":
    main()
