"""What a user would run in place of a Wingspan model: python interface_peers.py KIND FOLDER DATA

Each function loads a model, and returns a function from a path to predictions. The networks are
the ones inside Wingspan's models, as their own libraries run them. Their last linear layer, which
takes no time to speak of, is left out.
"""

import pickle
import sys
from pathlib import Path

import pandas as pd


def table(folder):
    pipeline = pickle.loads((folder / "peer.pickle").read_bytes())
    return lambda path: pipeline.predict_proba(pd.read_csv(path, engine="pyarrow"))


def text(folder):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer((folder / "backbone").read_text())
    return lambda path: model.encode(list(pd.read_csv(path).text))


def image(folder):
    import timm
    import torch
    from PIL import Image

    name = (folder / "backbone").read_text().rpartition(":")[2]
    model = timm.create_model(name, pretrained=True, num_classes=0, img_size=224).eval()
    prepare = timm.data.create_transform(224)

    @torch.inference_mode()
    def predict(path):
        images = [prepare(Image.open(file).convert("RGB")) for file in pd.read_csv(path).file]
        return torch.cat([model(batch) for batch in torch.stack(images).split(32)])

    return predict


def sound(folder):
    import torch
    from scipy.io import wavfile
    from scipy.signal import resample_poly
    from transformers import WhisperFeatureExtractor, WhisperModel

    name = "openai/whisper-tiny"
    mel = WhisperFeatureExtractor.from_pretrained(name)
    encoder = WhisperModel.from_pretrained(name).encoder.eval()

    @torch.inference_mode()
    def encode(file):
        rate, samples = wavfile.read(file)
        samples = resample_poly(samples / 2**15, 16_000, rate)
        features = mel(samples, sampling_rate=16_000, return_tensors="pt").input_features
        return encoder(features).last_hidden_state.mean(1)

    return lambda path: torch.cat([encode(file) for file in pd.read_csv(path).file])


def sensors(folder):
    """This is a causal network of about the size of `tcn`, on the whole recording at once."""
    import torch
    from pytorch_tcn import TCN

    model = TCN(6, [48] * 5, kernel_size=3, output_projection=12).eval()

    @torch.inference_mode()
    def predict(path):
        channels = pd.read_csv(path, engine="pyarrow").filter(regex="acc|gyro").to_numpy("float32")
        return model(torch.tensor(channels.T[None])).softmax(1)

    return predict


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))(sys.argv[3])
