# %% [markdown]
# # A 3-D CNN on 3D MNIST
#
# A convolution works on a volume as it does on an image, with filters that are small cubes.
# `NetClassifier("cnn")` builds the 3-D network when each example has three sides.
#
# These volumes are not the published 3D MNIST set. We make them here: each MNIST digit is
# extruded into a solid, like a biscuit, and then rotated at random.

# %%
import common
import matplotlib.pyplot as plt
import numpy as np
from scipy.ndimage import affine_transform
from scipy.spatial.transform import Rotation

from wingspan.nets import NetClassifier

args = common.arguments()  # In a notebook: common.arguments("path/to/mnist")
train, test = common.mnist(args.folder)
train, test = train.sample(700 if args.small else 6000), test.sample(200 if args.small else 2000)

# %%
rng = np.random.default_rng(0)
side = 20


def solid(image):
    """A cube of (depth, height, width): the digit, 8 pixels thick, turned and tilted."""
    block = np.zeros((28, 28, 28), np.uint8)
    block[10:18] = image
    angles = rng.uniform(-1, 1, 3) * [20, 90, 30]  # About each axis. Upside down, a 6 is a 9.
    matrix = Rotation.from_euler("xyz", angles, degrees=True).as_matrix() * 26 / side
    offset = 13.5 - matrix @ np.full(3, (side - 1) / 2)  # Centre goes to centre.
    return affine_transform(block, matrix, offset, (side, side, side), order=1)


x, test_x = (np.stack([solid(image) for image in part.x]) for part in (train, test))

# %% [markdown]
# Two rivals show what the third dimension and the convolutions each add. A 2-D CNN sees only the
# solid's shadow, which says little when the digit is edge-on. An MLP sees every voxel, but does
# not know which are neighbours.

# %%
rivals = {
    "2-D CNN on the shadow": ("cnn", x.max(axis=1), test_x.max(axis=1)),
    "MLP on the voxels": ("mlp", x, test_x),
    "3-D CNN": ("cnn", x, test_x),
}
predicted, accuracy = {}, {}
for name, (architecture, seen, unseen) in rivals.items():
    net = NetClassifier(architecture, epochs=3, augment=None).fit(seen, train.y)
    predicted[name] = net.predict(unseen)
    accuracy[name] = (predicted[name] == test.y).mean()
    print(f"{name}: {accuracy[name]:.1%} of test digits right")

# %%
figure = plt.figure(figsize=(10, 5.8))
top, middle, bottom = figure.subfigures(3, height_ratios=[1.7, 0.9, 1.4])
count = 2 if args.small else 6
solids = top.subplots(1, count, subplot_kw={"projection": "3d"})
for row, (ax, shadow) in enumerate(zip(solids, middle.subplots(1, count), strict=True)):
    ax.voxels(test_x[row].transpose(2, 0, 1)[..., ::-1] > 100, facecolors="C9")
    ax.view_init(elev=15, azim=-75)
    ax.set_box_aspect((1, 1, 1), zoom=1.6)
    ax.set_title(f"{test.y[row]}, read as {predicted['3-D CNN'][row]}")
    ax.axis("off")
    shadow.imshow(test_x[row].max(axis=0), cmap="gray_r")
    shadow.axis("off")
top.suptitle("Test volumes, the 3-D CNN's answers, and their shadows")
common.bars(bottom.subplots(), accuracy, "", "test digits right")
common.show(figure, args.out / "volumes.png")
