# %% [markdown]
# # An MLP and a CNN on MNIST
#
# A multilayer perceptron sees a list of pixels. A convolutional network slides the same small
# filters over the whole image, so what it learns in one place holds everywhere, and it makes
# fewer mistakes from the same data.

# %%
import common
import matplotlib.pyplot as plt
import numpy as np

from wingspan.nets import NetClassifier

args = common.arguments()  # In a notebook: common.arguments("path/to/mnist")
train, test = common.mnist(args.folder)

# %%
x, y = train.sample(600 if args.small else 15_000)
nets = {
    "MLP": NetClassifier("mlp", epochs=15, augment=None),  # Its epochs are far cheaper.
    "CNN": NetClassifier("cnn", epochs=2, augment=None),
}
test = test.sample(1000 if args.small else 10_000)
errors = {name: 1 - net.fit(x, y).score(*test) for name, net in nets.items()}
for name, error in errors.items():
    print(f"{name}: {error:.2%} of test digits wrong")

# %% [markdown]
# ## The learning rate
#
# With too small a rate, the loss creeps down. With too large a one, each step overshoots, and the
# loss stays high. If you have no good guess, pass `learning_rate="find"`.

# %%
plain = {"depth": 2, "dropout": 0, "weight_decay": 0, "augment": None, "batch_size": 64}
x, y = train.sample(300 if args.small else 2000)
curves = {}
for name, rate in {"too small": 3e-5, "about right": 1e-3, "too large": 0.1}.items():
    net = NetClassifier("mlp", learning_rate=rate, schedule="constant", epochs=10, **plain)
    curves[f"{rate:g}, {name}"] = [epoch["loss"] for epoch in net.fit(x, y).history_]

# %% [markdown]
# ## Overfitting, and three cures
#
# To provoke it we take few digits, and give three in ten of them a random label. The network
# first learns what digits look like, and then memorises the wrong labels. Weight decay shrinks
# the weights at each step. Dropout silences random units. Early stopping holds out some digits,
# and keeps the weights that did best on them.

# %%
x, y = train.sample(400 if args.small else 1500)
rng = np.random.default_rng(0)
y = np.where(rng.random(len(y)) < 0.3, rng.permutation(y), y)

epochs = 40
cures = {
    "none": {},
    "weight decay": {"weight_decay": 10},
    "dropout": {"dropout": 0.7},
    "early stopping": {"early_stopping": True, "patience": epochs},  # To draw the whole curve.
}
cured, cured_errors = {}, {}
for name, cure in cures.items():
    net = NetClassifier("mlp", learning_rate=1e-3, epochs=epochs, **(plain | cure)).fit(x, y)
    cured[name], cured_errors[name] = net, 1 - net.score(*test)
    print(
        f"{name}: fits {net.score(x, y):.0%} of its labels, "
        f"and gets {cured_errors[name]:.1%} of test digits wrong"
    )

# %%
figure, ((kinds, rates), (losses, remedies)) = plt.subplots(2, 2, figsize=(10, 6.5))
common.bars(kinds, errors, "Convolutions make fewer mistakes", "test digits wrong")
common.bars(remedies, cured_errors, "Each cure helps", "test digits wrong")

for name, curve in curves.items():
    rates.plot(np.arange(len(curve)) + 1, curve, label=name)
rates.set(title="The learning rate", xlabel="epoch", ylabel="training loss", yscale="log")
rates.legend()

stopped = cured["early stopping"]
for name, key in {"training": "loss", "held out": "validation_loss"}.items():
    losses.plot(np.arange(epochs) + 1, [epoch[key] for epoch in stopped.history_], label=name)
losses.axvline(stopped.best_epoch_, color="grey", linestyle="dashed", label="weights kept")
losses.set(title="Overfitting, with some labels wrong", xlabel="epoch", ylabel="loss")
losses.legend()
common.show(figure, args.out / "mlp_and_cnn.png")
