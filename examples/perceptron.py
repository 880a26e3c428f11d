# %% [markdown]
# # The perceptron, update by update
#
# The perceptron visits the points in turn. When one is on the wrong side of its line, it adds
# that point to its weights, or subtracts it for the negative class. If some line separates the
# classes, this ends after finitely many updates. If none does, it never ends.

# %%
import warnings

import common
import matplotlib.pyplot as plt
import numpy as np
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning

from wingspan.linear import MarginClassifier, Perceptron

args = common.arguments()  # In a notebook: common.arguments("path/to/mnist")
train, _ = common.mnist(args.folder)

# %% [markdown]
# The data are a few of MNIST's threes and eights, reduced to two principal components, where they
# overlap. For a separable set, we keep those that a support vector machine gets clearly right.

# %%
images, digits = (part[np.isin(train.y, [3, 8])][: 80 if args.small else 100] for part in train)
x = PCA(2, whiten=True, svd_solver="full").fit_transform(images.reshape(-1, 784))
y = np.where(digits == 8, 1, -1)
clear = y * MarginClassifier().fit(x, y).decision_function(x) > 0.3
data = {"Separable": (x[clear], y[clear]), "Not separable": (x, y)}


# %% [markdown]
# This is the whole rule. The last weight is the intercept, whose input is always 1.


# %%
passes = 5


def updates(x, y):
    """For each mistake, the row that caused it and the weights that follow."""
    weights = np.zeros(3)
    for row in np.tile(np.arange(len(y)), passes):
        point = np.append(x[row], 1)
        if y[row] * (weights @ point) <= 0:
            weights = weights + y[row] * point
            yield row, weights


steps = {name: list(updates(x, y)) for name, (x, y) in data.items()}

# %% [markdown]
# `Perceptron` follows the same rule, and warns if it does not finish. The last weights are then a
# matter of luck, so by default it keeps those from the end of its best pass, in its "pocket".

# %%
warnings.simplefilter("ignore", ConvergenceWarning)
last, pocket = {}, {}
for name, (x, y) in data.items():
    last[name] = Perceptron(keep="last", shuffle=False, max_iter=passes).fit(x, y)
    pocket[name] = Perceptron(shuffle=False, max_iter=passes).fit(x, y)
    print(f"{name}: mistakes in each pass", *map(int, last[name].loss_history_))
    print(f"  right: last {last[name].score(x, y):.0%}, pocket {pocket[name].score(x, y):.0%}")

# %%
figure, axes = plt.subplots(2, 5, figsize=(12, 5.2), width_ratios=[1, 1, 1, 1, 1.6])
grid = np.meshgrid(*[np.linspace(-3, 3, 13)] * 2)
for (name, (x, y)), (*panels, curve) in zip(data.items(), axes, strict=True):
    rows, weights = map(np.array, zip(*steps[name], strict=True))
    scores = np.dstack(grid) @ weights[:, :2].T + weights[:, 2]  # (13, 13, updates)
    shown = np.minimum([0, 1, 2, len(rows)], len(rows) - 1)  # The first three, and the last.
    for ax, step in zip(panels, shown, strict=True):
        ax.contourf(*grid, scores[..., step], [-1e9, 0, 1e9], colors=["C0", "C1"], alpha=0.12)
        ax.contour(*grid, scores[..., step], [0], colors="black")
        if step:
            ax.contour(*grid, scores[..., step - 1], [0], colors="grey", linestyles="dashed")
        ax.scatter(*x.T, s=12, c=np.where(y > 0, "C1", "C0"))
        ax.scatter(*x[rows[step]], s=130, facecolors="none", edgecolors="C3", linewidths=2)
        ax.set(title=f"Update {step + 1}", xticks=[], yticks=[])
    panels[0].set_ylabel(name, fontsize=11)

    wrong = (y[:, None] * (x @ weights[:, :2].T + weights[:, 2]) <= 0).sum(axis=0)
    curve.plot(np.arange(len(wrong)) + 1, wrong, ".-", color="black", linewidth=1, markersize=4)
    if not last[name].converged_:
        curve.axhline((pocket[name].predict(x) != y).sum(), color="C2", label="pocket")
        curve.legend()
    curve.set(xlabel="update", ylabel="points wrong", ylim=(-0.5, None))
    curve.set_title("It stops" if last[name].converged_ else "It does not settle")
    curve.locator_params(integer=True)
figure.suptitle("The ringed point was wrong under the dashed line, and moved it to the solid one")
common.show(figure, args.out / "perceptron.png")
