"""Peak memory of `fit` as the images grow tenfold: python benchmarks/image_memory.py"""

import tempfile
from pathlib import Path

import numpy as np
from command import run, wingspan
from PIL import Image
from table_sets import data_folder

SIDE = 160


def make_folder(folder, copies):
    """Enlarged CIFAR images. Each copy is shifted, so that no two are the same."""
    for file in sorted((data_folder() / "cifar10-subset/train").glob("*/*.jpg"))[::3]:
        pixels = np.asarray(Image.open(file).resize((SIDE, SIDE)))
        (folder / file.parent.name).mkdir(parents=True, exist_ok=True)
        for copy in range(copies):
            image = Image.fromarray(np.roll(pixels, copy, axis=1))
            image.save(folder / file.parent.name / f"{copy}-{file.name}")
    return len(list(folder.glob("*/*")))


if __name__ == "__main__":
    for copies in (1, 10):
        with tempfile.TemporaryDirectory() as name:
            count = make_folder(Path(name, "images"), copies)
            _, peak = run(*wingspan(f"fit {name}/images --model cnn --budget 35 -o {name}/m.wing"))
            pixels = count * SIDE**2 * 3 / 2**20
            print(f"{count:,} images ({pixels:,.0f} MB of pixels): {peak:,.0f} MB")
