# %% [markdown]
# # Transfer learning on CIFAR-10
#
# A few hundred photographs of each class are too few to learn to see from. A network that was
# trained on ImageNet already can, and needs only to learn our classes. Here are three ways to use
# the same photographs.

# %%
import common
import matplotlib.pyplot as plt
from sklearn.pipeline import make_pipeline

from wingspan.linear import LogisticClassifier
from wingspan.nets import NetClassifier, PretrainedFeatures

args = common.arguments()  # In a notebook: common.arguments("path/to/cifar10")
train, test = common.cifar10(args.folder)
train, test = train.sample(90 if args.small else 1500), test.sample(60 if args.small else 1000)

# Its weights, 23 MB, come from the Hugging Face Hub on first use. It was trained on sides of 224
# pixels. Smaller ones are quicker and less accurate.
backbone = "vit_tiny_patch16_224.augreg_in21k_ft_in1k"
frozen_side, tuned_side = (128, 32) if args.small else (160, 80)

# %% [markdown]
# **From scratch**, a small convolutional network starts with random weights.

# %%
models = {"from scratch": NetClassifier("cnn", epochs=6).fit(*train)}

# %% [markdown]
# With **frozen features**, the pretrained network only turns each image into a vector. That
# happens once, so we can afford a larger side. Logistic regression learns from the vectors.

# %%
models["frozen features"] = make_pipeline(
    PretrainedFeatures(backbone, image_size=frozen_side), LogisticClassifier(alpha=100)
).fit(*train)

# %% [markdown]
# **Fine-tuning** gives the pretrained network a new last layer and trains all of it. The old
# layers learn at a tenth of the rate, so that they adapt without forgetting.

# %%
tuned = NetClassifier(f"timm:{backbone}", image_size=tuned_side, body_rate=0.1, epochs=2)
models["fine-tuned"] = tuned.fit(*train)

# %%
predicted = {name: model.predict(test.x) for name, model in models.items()}
accuracy = {name: (answers == test.y).mean() for name, answers in predicted.items()}
for name, share in accuracy.items():
    print(f"{name}: {share:.1%} of test images right")

# %%
figure = plt.figure(figsize=(11, 5))
top, bottom = figure.subfigures(2, height_ratios=[1, 1.1])
common.bars(top.subplots(), accuracy, f"From {len(train.y):,} training images", "test images right")
panels = bottom.subplots(1, 9)
for row, ax in enumerate(panels):
    ax.imshow(test.x[row])
    ax.set_title(test.y[row])
    ax.axis("off")
    for line, (name, answers) in enumerate(predicted.items()):
        height, colour = 38 + 6 * line, "C2" if answers[row] == test.y[row] else "C3"
        ax.text(15.5, height, answers[row], color=colour, ha="center")
        if row == 0:
            ax.text(-3, height, name, ha="right")
common.show(figure, args.out / "transfer_learning.png")
