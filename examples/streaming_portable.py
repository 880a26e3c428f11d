"""Drive a graph from `Streamer.export` with ONNX Runtime alone. Arguments: STEP.onnx FRAMES.npy"""

import sys

import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession(sys.argv[1])
slots = session.get_inputs()[1:]
state = {s.name: np.zeros(s.shape, s.type[7:-1].replace("float", "float32")) for s in slots}
for index, frame in enumerate(np.load(sys.argv[2])):
    ready, y, *rest = session.run(None, {"frame": frame, **state})
    state = dict(zip(state, rest[-len(state) :], strict=True))
    if ready:
        print(index, y.tolist())
