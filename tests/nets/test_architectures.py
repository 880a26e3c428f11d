import numpy as np
import onnx
import pytest
import torch

from wingspan.nets import NetClassifier, architectures


def count(module):
    return sum(weight.numel() for weight in module.parameters())


@pytest.mark.parametrize(
    ("name", "settings", "reference", "options"),
    [
        ("alexnet", {"width": 64}, "alexnet", {}),
        ("vgg", {"width": 64, "depth": 11}, "vgg11_bn", {}),
        ("vgg", {"width": 64, "depth": 16}, "vgg16_bn", {}),
        ("resnet", {"width": 64, "depth": 18}, "resnet18", {}),
        ("resnet", {"width": 64, "depth": 50}, "resnet50", {}),
        (
            "inception",
            {"width": 64, "depth": 5},
            "googlenet",
            {"aux_logits": False, "init_weights": False},
        ),
        ("vit", {"width": 768, "depth": 12}, "vit_b_16", {}),
    ],
)
def test_classic_configurations_have_torchvisions_parameter_counts(
    name, settings, reference, options
):
    models = pytest.importorskip("torchvision.models")
    with torch.device("meta"):
        ours = architectures.ARCHITECTURES[name]((3, 224, 224), 1000, **settings)
        assert count(ours) == count(models.get_model(reference, **options))


@pytest.mark.parametrize("side", [28, 32])
def test_lenet_5_has_its_parameter_count(side):
    by_layer = [6 * 26, 16 * 151, 120 * 401, 84 * 121, 10 * 85]
    assert count(architectures.lenet((1, side, side), 10)) == sum(by_layer)


@pytest.mark.parametrize("name", architectures.ARCHITECTURES)
def test_any_size_fits(name):
    sizes = [(1,), (7,), (1000,), (1, 1), (2, 5), (5, 5), (8, 8), (100, 9), (97, 130), (3, 20, 33)]
    for sides in sizes:
        net = architectures.ARCHITECTURES[name]((2, *sides), 3, width=4)
        assert net(torch.ones(2, 2, *sides)).shape == (2, 3)


@pytest.mark.parametrize("shape", [(24, 2), (12, 10, 3), (6, 5, 4, 1)], ids=["1d", "2d", "3d"])
@pytest.mark.parametrize("name", architectures.ARCHITECTURES)
def test_each_learns_and_exports(name, shape, make_bars, run_onnx):
    (x, y), (new_x, new_y) = make_bars(48, shape), make_bars(30, shape, seed=1)
    width = {"mlp": 64, "vit": 16, "inception": 16}.get(name, 8)
    model = NetClassifier(name, width=width, dropout=0, epochs=8, augment=None)
    assert model.fit(x, y).score(new_x, new_y) > 0.8
    onnx.checker.check_model(model.to_onnx(), full_check=True)
    for batch in (new_x, new_x[:1]):
        np.testing.assert_allclose(run_onnx(model, batch), model.predict_proba(batch), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("identity", lambda z: z),
        ("logistic", lambda z: 1 / (1 + np.exp(-z))),
        ("tanh", np.tanh),
        ("arctan", np.arctan),
        ("relu", lambda z: np.maximum(z, 0)),
        ("gelu", lambda z: z * torch.special.ndtr(torch.tensor(z)).numpy()),
    ],
)
def test_the_perceptrons_activations(name, function, blobs, run_onnx):
    x, y = blobs
    net = architectures.mlp((4,), 2, width=[5], activation=name).eval()
    w1, b1, w2, b2 = (weight.detach().numpy() for weight in net.parameters())
    expected = function(x @ w1.T + b1) @ w2.T + b2
    np.testing.assert_allclose(net(torch.tensor(x)).detach(), expected, atol=1e-5)
    model = NetClassifier("mlp", width=[5], activation=name, epochs=1).fit(x, y)
    np.testing.assert_allclose(run_onnx(model, x), model.predict_proba(x), atol=1e-5)


def test_attention_is_torchs_multi_head_attention():
    ours, theirs = (
        architectures.transformer.SelfAttention(12, 3),
        torch.nn.MultiheadAttention(12, 3),
    )
    theirs.in_proj_weight, theirs.in_proj_bias, theirs.out_proj = (
        ours.qkv.weight,
        ours.qkv.bias,
        ours.proj,
    )
    x = torch.randn(5, 2, 12)
    torch.testing.assert_close(ours(x.transpose(0, 1)), theirs(x, x, x)[0].transpose(0, 1))
