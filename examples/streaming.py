# %% [markdown]
# # Streaming a video network and a Transformer
#
# A clip model answers for a window of frames. Run live, it repeats almost all of its work with
# each new frame. `convert` turns it, unedited, into a streamer that keeps what it has computed
# and takes one frame at a time.
#
# Both models here have random weights, because the saving does not depend on them.

# %%
import time

import common
import matplotlib.pyplot as plt
import numpy as np
import torch
from torch import nn
from torchvision.models.video import mc3_18

from wingspan.streaming import convert

args = common.arguments()  # In a notebook: common.arguments("path/to/mnist")
_, test = common.mnist(args.folder)
torch.manual_seed(0)
torch.set_num_threads(1)  # As for a streamer, by default.

# %% [markdown]
# The source is a ribbon of MNIST digits that scrolls past. For the Transformer, a frame is one
# column of pixels. For the video network, it is a square view of the ribbon.

# %%
ribbon = torch.tensor(np.hstack(test.x[:16]) / 255, dtype=torch.float32)  # (28, time)
columns = ribbon.T[None]  # (batch, time, 28)
views = ribbon.unfold(1, 28, 2).transpose(0, 1)[:48, None]  # (time, 1, 28, 28)
views = nn.functional.interpolate(views, 32 if args.small else 112)
video = views.transpose(0, 1).expand(1, 3, -1, -1, -1)  # (batch, 3, time, height, width)


# %% [markdown]
# ## A Transformer
#
# Each token attends to the last 30, itself included, so its result never changes and can be kept.
# Under the default contract, `window`, an answer equals the model's on the latest window.


# %%
class Reader(nn.Module):
    def __init__(self, window, depth, width=192, band=30):
        super().__init__()
        self.embed, self.head = nn.Linear(28, width), nn.Linear(width, 10)
        block = nn.TransformerEncoderLayer(width, 8, 2 * width, batch_first=True)
        self.encoder = nn.TransformerEncoder(block, depth, enable_nested_tensor=False)
        lag = torch.arange(window)[:, None] - torch.arange(window)
        self.register_buffer("hidden", (lag < 0) | (lag >= band))

    def forward(self, x):
        return self.head(self.encoder(self.embed(x), mask=self.hidden)[:, -1])


reader = Reader(window=120, depth=1 if args.small else 3).eval()
reader_streamer = convert(reader, columns[:, :120], time_axis=1)
print(reader_streamer.plan)

# %% [markdown]
# ## A video network
#
# torchvision's `mc3_18` pads each clip in time, and the padding moves with the window, so little
# can be kept exactly. The `stream` contract pads only the start of the stream. That is far cheaper
# but a different function, with a delay: check a trained model's accuracy under it.

# %%
network = mc3_18().eval()
video_streamer = convert(network, video[:, :, :16], time_axis=2, contract="stream")
print(video_streamer.plan)


# %% [markdown]
# ## Time the step


# %%
def timed(run, inputs):
    """The result for each input, and the median milliseconds that one took."""
    results, seconds = [], []
    for each in inputs:
        start = time.perf_counter()
        results.append(run(each))
        seconds.append(time.perf_counter() - start)
    return results, 1000 * np.median(seconds)


@torch.no_grad()
def compare(model, streamer, source, axis, count):
    """The last `count` answers and the time for one: by streaming, and by recomputing."""
    frames, window = source.unbind(axis), streamer.plan.window
    streamer.reset()
    streamer.steps(torch.stack(frames[:-count]))  # Until it has warmed up, a step gives None.
    streamed, step = timed(streamer.step, frames[-count:])
    clips = source.unfold(axis, window, 1).transpose(axis, -1).unbind(-1)[-count:]
    recomputed, whole = timed(model, clips)
    return np.vstack(streamed), np.vstack(recomputed), {"recomputed": whole, "streamed": step}


times = {}
streamed, recomputed, times["Transformer"] = compare(reader, reader_streamer, columns, 1, 140)
_, _, times["mc3_18"] = compare(network, video_streamer, video, 2, 3)
print(f"The Transformer's answers differ by at most {abs(streamed - recomputed).max():.0e}")
for name, took in times.items():
    print(f"{name}: {took['streamed']:,.2f} ms a step, against {took['recomputed']:,.2f} ms")

# %%
layout = [["ribbon", "Transformer"], ["answers", "Transformer"], ["answers", "mc3_18"]]
figure, axes = plt.subplot_mosaic(
    layout, figsize=(11, 4.6), width_ratios=[3, 2], height_ratios=[0.8, 0.2, 1]
)
axes["ribbon"].imshow(ribbon[:, -len(streamed) :].numpy(), cmap="gray_r", aspect="auto")
axes["ribbon"].set_title("The Transformer's input, a column at a time")
axes["ribbon"].axis("off")
axes["answers"].plot(recomputed[:, 0], color="silver", linewidth=5, label="recomputed")
axes["answers"].plot(streamed[:, 0], color="C0", label="streamed")
axes["answers"].set(xlabel="frame", ylabel="first output", xlim=(-0.5, len(streamed) - 0.5))
axes["answers"].legend(ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1), frameon=False)
for name, took in times.items():
    drawn = axes[name].barh(list(took), list(took.values()), color=["silver", "C0"])
    axes[name].bar_label(drawn, fmt="{:,.2f} ms", padding=3)
    axes[name].set_title(f"{name}: {took['recomputed'] / took['streamed']:.0f} times as fast")
    axes[name].set(xticks=[], xmargin=0.3)
common.show(figure, args.out / "streaming.png")
