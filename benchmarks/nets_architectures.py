"""Each architecture on MNIST, on one core: python benchmarks/nets_architectures.py [NAME...]"""

import sys
import time

from nets_data import arrays

from wingspan.nets import NetClassifier
from wingspan.nets.architectures import ARCHITECTURES

EPOCHS = {"mlp": 4, "vit": 2}  # The others get one.


def main(names):
    train, test = arrays("mnist", "train"), arrays("mnist", "test")
    print("| Architecture | Parameters | Epochs | CPU, s | Accuracy |\n|---|---|---|---|---|")
    for name in names or ARCHITECTURES:
        start = time.process_time()
        model = NetClassifier(name, epochs=EPOCHS.get(name, 1), n_jobs=1).fit(*train)
        seconds = time.process_time() - start
        count = sum(weight.numel() for weight in model.module_.parameters())
        print(
            f"| `{name}` | {count:,} | {model.epochs} | {seconds:.0f} | {model.score(*test):.2%} |",
            flush=True,
        )


if __name__ == "__main__":
    main(sys.argv[1:])
