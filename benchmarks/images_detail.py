"""Small defects and voxel spacing: python benchmarks/images_detail.py [TASK...] [-- OPTION...]

Each task is made here, and fitted by `wingspan fit` with no options but those after `--`.
A defect is a spot of 7 pixels, 40 levels darker, in a mottled and noisy photo of 2048 x 1536.
Spheres are learned at 1 mm, and told apart by their size at other spacings.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nibabel
import numpy as np
from PIL import Image

SPACINGS = [(1, 1, 1), (2, 2, 2), (0.7, 0.7, 3)]


def write_photos(folder, count, rng):
    for i in range(count):
        colours = rng.integers(80, 180, (24, 32, 3), np.uint8)
        pixels = np.int16(Image.fromarray(colours).resize((2048, 1536), Image.Resampling.BICUBIC))
        pixels += rng.integers(-14, 15, (1536, 2048, 1), np.int16)
        if i % 2:
            row, column = rng.integers(0, 1536 - 7), rng.integers(0, 2048 - 7)
            pixels[row : row + 7, column : column + 7] -= 40
        path = folder / ["good", "defect"][i % 2] / f"{i}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path, quality=90)


def write_spheres(folder, count, rng, spacing=(1, 1, 1)):
    """Every scan has 40³ voxels, so its field of view changes with its spacing."""
    for i in range(count):
        axes = [(np.arange(40) - 19.5) * step - rng.uniform(-2, 2) for step in spacing]
        radius = rng.uniform(*[(4, 6), (8, 11)][i % 2])
        values = 200 * (sum(np.ix_(*np.square(axes))) < radius**2) + rng.normal(0, 30, [40] * 3)
        path = folder / ["small", "large"][i % 2] / f"{i}.nii"
        path.parent.mkdir(parents=True, exist_ok=True)
        nibabel.save(nibabel.Nifti1Image(values.astype("f4"), np.diag([*spacing, 1.0])), path)


def defect(root, rng):
    write_photos(root / "train", 120, rng)
    write_photos(root / "new photos", 100, rng)
    return [root / "new photos"]


def spacing(root, rng):
    write_spheres(root / "train", 60, rng)
    tests = [root / (" x ".join(map(str, each)) + " mm") for each in SPACINGS]
    for folder, each in zip(tests, SPACINGS, strict=True):
        write_spheres(folder, 100, rng, each)
    return tests


def wingspan(*words):
    """Return what the command prints, its seconds, and its peak memory in MB."""
    command, start = [sys.executable, "-m", "wingspan", *map(str, words), "--json"], time.time()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        printed, usage = json.load(process.stdout), os.wait4(process.pid, 0)[2]
    return printed, time.time() - start, usage.ru_maxrss / 1024


def main():
    words = [*sys.argv[1:], "--"]
    names, options = words[: words.index("--")], words[words.index("--") + 1 : -1]
    print(
        "| Task | Model | Fit, s | Peak, MB | Test data | Accuracy | Log loss |\n"
        + "|---" * 7
        + "|"
    )
    for name in names or ["defect", "spacing"]:
        with tempfile.TemporaryDirectory() as scratch:
            root, model = Path(scratch), Path(scratch, "model.wing")
            tests = {"defect": defect, "spacing": spacing}[name](root, np.random.default_rng(1))
            summary, seconds, peak = wingspan("fit", root / "train", "-o", model, *options)
            for test in tests:
                found = wingspan("evaluate", model, test)[0]["metrics"]
                print(
                    f"| {name} | {summary['model']} | {seconds:.0f} | {peak:.0f} | {test.name} "
                    f"| {found['accuracy']['value']:.1%} | {found['log_loss']['value']:.3f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
