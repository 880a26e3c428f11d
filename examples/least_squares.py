# %% [markdown]
# # Least squares, logistic regression and outliers
#
# Least squares classifies by fitting a score of +1 to one class and -1 to the other. So it
# punishes a score of +10 for being too right, and points far out on their own side pull its
# boundary towards them. Logistic regression hardly notices such points.

# %%
import common
import matplotlib.pyplot as plt
import numpy as np
from sklearn.decomposition import PCA

from wingspan.linear import LeastSquaresClassifier, LogisticClassifier

args = common.arguments()  # In a notebook: common.arguments("path/to/mnist")
train, test = common.mnist(args.folder)

# %% [markdown]
# The data are MNIST's zeros and ones, reduced to two principal components so that we can draw
# them. The outliers are made up: a tenth as many again, labelled 1, far beyond the other ones.

# %%
count = 100 if args.small else 400
images, y = (part[train.y < 2][:count] for part in train)
test_images, test_y = (part[test.y < 2] for part in test)
plane = PCA(2, whiten=True, svd_solver="full")
x = plane.fit_transform(images.reshape(-1, 784))
test_x = plane.transform(test_images.reshape(-1, 784))

far = 8 * x[y == 1].mean(axis=0) + [0, 7]
outliers = np.random.default_rng(0).normal(far, 0.5, (count // 10, 2))
data = {
    "Clean": (x, y),
    "With outliers": (np.vstack([x, outliers]), np.append(y, [1] * len(outliers))),
}

# %%
learners = {"least squares": LeastSquaresClassifier, "logistic": LogisticClassifier}
models, accuracy = {}, {}
for case, (points, labels) in data.items():
    for name, learner in learners.items():
        models[case, name] = learner().fit(points, labels)
        accuracy[case, name] = models[case, name].score(test_x, test_y)
        print(f"{case}, {name}: {accuracy[case, name]:.1%} of test digits right")

# %% [markdown]
# The reason is in the losses. A point's margin is its score, with the sign that makes a right
# answer positive. The 0-1 loss counts mistakes, but has no slope to follow. The others stand in
# for it, and only the squared loss rises again on the right. The exponential loss has the opposite
# weakness: it rises so fast on the left that a few wrong labels can dominate it.
# `MarginClassifier(loss=...)` fits the hinge and exponential losses.

# %%
margin = np.linspace(-2, 3, 501)
losses = {
    "squared": (1 - margin) ** 2,
    "logistic": np.log2(1 + np.exp(-margin)),  # In bits, so that it too is 1 at a margin of 0.
    "hinge": np.maximum(0, 1 - margin),
    "exponential": np.exp(-margin),
    "0-1": margin <= 0,
}

# %%
figure, axes = plt.subplots(1, 3, figsize=(12, 4))
colours = ["C3", "C2", "C4", "C9", "black"]
everything = data["With outliers"][0]
grid = np.meshgrid(*np.linspace(everything.min(axis=0) - 1, everything.max(axis=0) + 1, 50).T)
for ax, (case, (points, labels)) in zip(axes, data.items(), strict=False):
    for digit in (0, 1):
        ax.scatter(*points[labels == digit].T, s=10, alpha=0.6, label=f"digit {digit}")
    for name, colour in zip(learners, colours, strict=False):
        scores = models[case, name].decision_function(np.dstack(grid).reshape(-1, 2))
        ax.contour(*grid, scores.reshape(50, 50), levels=[0], colors=colour, linewidths=2)
        ax.plot([], color=colour, linewidth=2, label=f"{name}: {accuracy[case, name]:.1%} right")
    ax.set(title=case, xlabel="first component", ylabel="second component")
    ax.legend(loc="lower right")
for (name, loss), colour in zip(losses.items(), colours, strict=True):
    axes[2].plot(margin, loss, color=colour, linewidth=2, label=name)
axes[2].set(title="Losses", xlabel="margin", ylabel="loss", ylim=(-0.1, 4))
axes[2].legend(loc="upper center")
common.show(figure, args.out / "least_squares.png")
