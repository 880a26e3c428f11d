import numpy as np
import pytest

from wingspan.runtime import open_session

torch = pytest.importorskip("torch")


@pytest.fixture(autouse=True)
def _one_thread():
    """Tiny networks gain nothing from threads, and lose much when tests run side by side."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="session")
def run_onnx():
    def run(estimator, x):
        session = open_session(estimator.to_onnx().SerializeToString(), threads=1)
        return session.run(["y"], {"x": x})[0]

    return run


@pytest.fixture(scope="session")
def make_bars():
    """Makes noisy uint8 examples whose class says which third is brighter, and by how much."""

    def make(count=48, shape=(12, 12, 1), seed=0):
        rng = np.random.default_rng(seed)
        x, y = rng.integers(0, 100, (count, *shape), dtype=np.uint8), np.arange(count) % 3
        third = shape[0] // 3
        for example, label in zip(x, y, strict=True):
            example[label * third : (label + 1) * third] += 50 * (int(label) + 1)
        return x, y

    return make


@pytest.fixture
def blobs():
    """Three overlapping classes in four columns."""
    rng = np.random.default_rng(0)
    y = np.arange(120) % 3
    return (rng.normal(size=(120, 4)) + 1.5 * np.eye(3, 4)[y]).astype(np.float32), y


@pytest.fixture
def linear():
    """Makes a seeded linear layer."""

    def make(inputs, outputs):
        with torch.random.fork_rng():
            torch.manual_seed(0)
            return torch.nn.Linear(inputs, outputs)

    return make


@pytest.fixture
def small_backbone(monkeypatch):
    """Gives timm's Transformers one block and random weights, and lists those that were made."""
    timm = pytest.importorskip("timm")
    create, made = timm.create_model, []

    def untrained(name, pretrained, pretrained_cfg_overlay, **options):
        made.append(create(name, depth=1, init_values=0.5, **options))
        return made[-1]

    monkeypatch.setattr(timm, "create_model", untrained)
    monkeypatch.setattr("wingspan.nets.pretrained.download", lambda name: "")
    return made
