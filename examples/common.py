"""What the examples share: their command line, their data, and some drawing."""

import argparse
import sys
from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np

DOWNLOADS = Path.home() / ".cache" / "torchvision"
TELCO_CHURN = (
    "https://raw.githubusercontent.com/IBM/telco-customer-churn-on-icp4d/master/data/"
    "Telco-Customer-Churn.csv"
)
SPOKEN_DIGITS = "https://github.com/Jakobovski/free-spoken-digit-dataset/archive/master.zip"

plt.rcParams.update(
    {
        "axes.spines.right": False,
        "axes.spines.top": False,
        "axes.titlesize": 11,
        "figure.constrained_layout.use": True,
        "legend.fontsize": 9,
    }
)


class Images(NamedTuple):
    x: np.ndarray  # uint8: (count, 28, 28) or (count, 32, 32, 3).
    y: np.ndarray  # The name of each one's class.

    def sample(self, count: int) -> "Images":
        """Up to `count` of them, in a random order that is the same in every run."""
        rows = np.random.default_rng(0).permutation(len(self.y))[:count]
        return Images(self.x[rows], self.y[rows])


def arguments(*given: str) -> argparse.Namespace:
    """The `given` arguments, or else a script's own. A notebook's belong to its kernel."""
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", nargs="?", type=Path, help="the data; downloaded if left out")
    parser.add_argument("--small", action="store_true", help="a quick, rough run")
    parser.add_argument("--out", type=Path, default=Path(), help="a folder for the picture")
    is_script = Path(sys.argv[0]).resolve().parent == Path(__file__).resolve().parent
    args = parser.parse_args(sys.argv[1:] if is_script and not given else given)
    args.folder, args.out = args.folder and args.folder.expanduser(), args.out.expanduser()
    args.out.mkdir(parents=True, exist_ok=True)
    return args


def mnist(folder: Path | None) -> tuple[Images, Images]:
    """The training and test digits."""
    if folder is None or (folder / "MNIST" / "raw").is_dir():
        return _from_torchvision("MNIST", folder)
    files = [folder / "train.npz", folder / "test.npz"]
    if not all(file.is_file() for file in files):
        _refuse(folder, "train.npz and test.npz, or torchvision's MNIST/raw")
    train, test = (Images(saved["x"], saved["y"]) for saved in map(np.load, files))
    return train, test


def cifar10(folder: Path | None) -> tuple[Images, Images]:
    """The training and test photographs."""
    if folder is None or (folder / "cifar-10-batches-py").is_dir():
        return _from_torchvision("CIFAR10", folder)
    if not ((folder / "train").is_dir() and (folder / "test").is_dir()):
        _refuse(folder, "train/CLASS/ and test/CLASS/, or torchvision's cifar-10-batches-py")
    return _from_class_folders(folder / "train"), _from_class_folders(folder / "test")


def spoken_digits(folder: Path | None) -> list[Path]:
    """The files of the Free Spoken Digit Dataset, which are named DIGIT_SPEAKER_TAKE.wav."""
    if folder is None:
        from torchvision.datasets.utils import download_and_extract_archive

        if not (folder := DOWNLOADS / "spoken-digits").is_dir():
            download_and_extract_archive(SPOKEN_DIGITS, folder)
    if not (files := sorted(folder.rglob("[0-9]_*_*.wav"))):
        _refuse(folder, "files named like 7_jackson_0.wav")
    return files


def bars(ax: plt.Axes, shares: dict[str, float], title: str, label: str) -> None:
    """A bar for each share, from the top down, in percent."""
    drawn = ax.barh(list(shares), [100 * share for share in shares.values()], height=0.6)
    ax.bar_label(drawn, fmt="{:.1f}%", padding=3)
    ax.set(title=title, xlabel=f"{label}, %", xmargin=0.12)
    ax.invert_yaxis()


def show(figure: plt.Figure, path: Path) -> None:
    """Save the picture, and show it where there is a screen."""
    figure.savefig(path, dpi=100)
    print(f"Saved {path}")
    plt.show()


def _from_torchvision(name: str, folder: Path | None) -> tuple[Images, Images]:
    from torchvision import datasets

    def load(train: bool) -> Images:
        data = getattr(datasets, name)(folder or DOWNLOADS, train, download=folder is None)
        classes = np.arange(10) if name == "MNIST" else np.array(data.classes)
        return Images(np.asarray(data.data), classes[np.asarray(data.targets)])

    return load(train=True), load(train=False)


def _from_class_folders(folder: Path) -> Images:
    from torchvision.datasets import ImageFolder

    data = ImageFolder(folder, transform=lambda image: np.asarray(image.resize((32, 32))))
    return Images(np.stack([image for image, _ in data]), np.array(data.classes)[data.targets])


def _refuse(folder: Path, wanted: str) -> None:
    print(f"{folder} must hold {wanted}. Leave it out to download the data.", file=sys.stderr)
    sys.exit(2)
