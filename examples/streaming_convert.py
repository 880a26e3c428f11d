"""Convert a clip model, read its plan, and check one streamed answer against it."""

import torch
from torch import nn

import wingspan

model = nn.Sequential(
    nn.Conv1d(6, 32, 5),
    nn.ReLU(),
    nn.Conv1d(32, 32, 5, dilation=4),
    nn.ReLU(),
    nn.AdaptiveAvgPool1d(1),
    nn.Flatten(),
    nn.Linear(32, 3),
)
recording = torch.randn(1, 6, 500)  # (batch, channels, time)

streamer = wingspan.streaming.convert(model, recording[..., :128], time_axis=2)
print(streamer.plan)

for frame in recording.unbind(2):
    answer = streamer.step(frame)  # None until 128 frames have come
print("streamed:  ", answer)
print("recomputed:", model(recording[..., -128:]).detach().numpy())
