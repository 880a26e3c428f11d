# %% [markdown]
# # A Vision Transformer on CIFAR-10
#
# A Vision Transformer cuts an image into patches and makes each a token. In every layer, each
# token gathers from the others by weights that it computes: its attention. One more token, the
# class token, gathers what the answer needs. Little about images is built in, so it learns poorly
# from few of them, and very well after pretraining on many.

# %%
import common
import matplotlib.pyplot as plt
from sklearn.pipeline import make_pipeline

from wingspan.linear import LogisticClassifier
from wingspan.nets import NetClassifier, PretrainedFeatures

args = common.arguments()  # In a notebook: common.arguments("path/to/cifar10")
train, test = common.cifar10(args.folder)
test = test.sample(24 if args.small else 400)

# %% [markdown]
# From scratch: three layers, on 4 by 4 patches of 8 pixels a side.

# %%
many = train.sample(300 if args.small else 5000)
scratch = NetClassifier("vit", epochs=8).fit(*many)

# %% [markdown]
# Pretrained: DINOv2-S, with twelve layers, whose 88 MB come from the Hugging Face Hub on first use.
# We enlarge the images to 8 by 8 of its patches and train only a linear head, on a tenth as many.

# %%
few = many.sample(len(many.y) // 10)
features = PretrainedFeatures(
    "vit_small_patch14_dinov2.lvd142m", image_size=56 if args.small else 112
)
pretrained = make_pipeline(features, LogisticClassifier(alpha=10)).fit(*few)

accuracy = {
    f"from scratch, {len(many.y):,} images": scratch.score(*test),
    f"pretrained, {len(few.y):,} images": pretrained.score(*test),
}
for name, share in accuracy.items():
    print(f"{name}: {share:.1%} of test images right")


# %% [markdown]
# Where does each look? We draw the class token's attention to the patches in the last layer,
# averaged over the heads. It shows where that layer reads, which is only part of why it answers.


# %%
def gaze(model, images):
    weights = model.attention(images)  # (images, layers, heads, from token, to token)
    to_patches = weights[:, -1, :, 0, 1:].mean(axis=1)
    side = round(to_patches.shape[1] ** 0.5)
    return to_patches.reshape(-1, side, side)


images = test.x[:9]
maps = {"from scratch": gaze(scratch, images), "pretrained": gaze(features, images)}

# %%
figure = plt.figure(figsize=(11, 5.6))
top, bottom = figure.subfigures(2, height_ratios=[3, 1])
axes = top.subplots(3, len(images), subplot_kw={"xticks": [], "yticks": [], "frame_on": False})
for row, (plain, *lit) in enumerate(axes.T):
    plain.imshow(images[row])
    plain.set_title(test.y[row])
    for ax, (name, weights) in zip(lit, maps.items(), strict=True):
        ax.imshow(images[row].mean(axis=2), cmap="gray", extent=(0, 1, 0, 1))
        ax.imshow(weights[row], cmap="inferno", alpha=0.7, vmin=0, extent=(0, 1, 0, 1))
        ax.set_ylabel(name if row == 0 else "")
top.suptitle("The class token's attention in the last layer")
common.bars(bottom.subplots(), accuracy, "", "test images right")
common.show(figure, args.out / "vision_transformer.png")
