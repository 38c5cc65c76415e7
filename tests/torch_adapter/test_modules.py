import copy
import inspect
import pickle

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import nonlin
import nonlin.torch as nt

from .references import leaf, saved_by, with_gradients

TWINS = [
    *(
        (name, ())
        for name in [
            "Identity",
            "ReLU",
            "ReLU6",
            "SELU",
            "SiLU",
            "Mish",
            "GELU",
            "Sigmoid",
            "LogSigmoid",
            "Tanh",
        ]
    ),
    *(
        (name, ())
        for name in ["Hardsigmoid", "Hardswish", "Softsign", "Tanhshrink", "Softmax2d", "Softplus", "PReLU"]
    ),
    *((name, (0.3,)) for name in ["LeakyReLU", "ELU", "CELU", "Softshrink", "Hardshrink"]),
    *((name, (1,)) for name in ["Softmax", "Softmin", "LogSoftmax", "GLU"]),
    *((name, (True,)) for name in ["ReLU", "SiLU", "Hardswish"]),
    ("GELU", ("tanh",)),
    ("Hardtanh", (-2, 3)),
    ("Threshold", (1, -2, True)),
    ("Softplus", (2, 1)),
    ("PReLU", (4, 0.1)),
    ("RReLU", (0.1, 0.5)),
]


@pytest.mark.parametrize(("name", "args"), TWINS)
def test_modules_are_like_pytorchs(name, args):
    ours, theirs = (getattr(library, name)(*args).double().eval() for library in (nt, nn))
    assert isinstance(ours, type(theirs)) and repr(ours) == repr(theirs)
    assert inspect.signature(type(ours)) == inspect.signature(type(theirs))
    assert_close(ours.state_dict(), theirs.state_dict())
    x = leaf(2, 4, 3, 3)
    expected = with_gradients(lambda x, *_: theirs(x * 1), x, *theirs.parameters())
    for module in ours, copy.deepcopy(ours), pickle.loads(pickle.dumps(ours)):
        assert_close(with_gradients(lambda x, *_, m=module: m(x * 1), x, *module.parameters()), expected)


def test_every_namesake_is_a_base_class():
    namesakes = [name for name in nt.__all__ if hasattr(nn, name)]
    assert len(namesakes) > 25
    assert [name for name in namesakes if not issubclass(getattr(nt, name), getattr(nn, name))] == []


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("form", ["given", "set later", "assigned"])
def test_the_encoders_fast_path_does_not_make_gelu_exact(form):
    def encoder(activation):
        torch.manual_seed(0)
        layer = nn.TransformerEncoderLayer(8, 2, 16, 0.0, activation, batch_first=True, dtype=torch.float64)
        return nn.TransformerEncoder(layer, 1).eval()

    model = encoder({"given": nt.GELU("tanh"), "set later": nt.GELU(), "assigned": "gelu"}[form])
    if form == "assigned":
        model.layers[0].activation = nt.GELU("tanh")
    model.layers[0].activation.approximate = "tanh"
    reference = encoder(lambda x: nn.functional.gelu(x, approximate="tanh"))
    x, padding = torch.randn(2, 3, 8).double(), torch.tensor([[False, False, True], [False] * 3])
    with torch.no_grad():
        for module in model, pickle.loads(pickle.dumps(model)):
            for mask in [None, padding][: 1 + (form != "assigned")]:
                assert_close(*(m(x, src_key_padding_mask=mask) for m in (module, reference)))


def test_the_encoder_knows_relu():
    layer = nn.TransformerEncoderLayer(8, 2, 16, 0.0, nt.ReLU(), batch_first=True)
    x = torch.randn(2, 3, 8)
    expected = layer(x)
    assert layer.activation_relu_or_gelu == 1
    with torch.no_grad():
        assert_close(layer.eval()(x), expected)


def test_every_function_has_a_class():
    classes = [
        getattr(nt, name)
        for name in nt.__all__
        if name[0].isupper() and name not in ("Module", "CrossEntropyLoss")
    ]
    assert {kind.activation.name for kind in classes} == set(nonlin.names())
    assert nt.GeluTanh is nt.GELUTanh
    assert not hasattr(nt, "Nonesuch")


def test_a_class_that_pytorch_lacks():
    x, module = torch.randn(4, 3), nt.SwiGLU(1.5, dim=0)
    assert repr(module) == "SwiGLU(beta=1.5, dim=0)"
    assert_close(pickle.loads(pickle.dumps(module))(x), x[:2] * torch.sigmoid(1.5 * x[:2]) * x[2:])
    with pytest.raises(ValueError, match="positive"):
        nt.Laplace(sigma=-1)


@pytest.mark.parametrize(("slope", "copies"), [(None, False), (0.2, False), (-0.2, True)])
def test_in_place_rectifiers_copy_only_if_they_must(slope, copies):
    module = nt.ReLU(True) if slope is None else nt.LeakyReLU(slope, True)
    x = leaf(20)
    y, (saved,) = saved_by(module, hidden := x * 1)
    assert y is hidden and (saved.data_ptr() != y.data_ptr()) == copies
    assert_close(torch.autograd.grad(y.sum(), x)[0], torch.ones_like(x).masked_fill(x < 0, slope or 0))


@pytest.mark.parametrize("module", [nt.RReLU(), nt.Module("rrelu")])
def test_rrelu_is_random_in_training_only(module):
    x = -torch.ones(20)
    assert module.train()(x).unique().numel() == 20
    assert module.eval()(x).unique().numel() == 1


def test_module_learns_a_users_parameter():
    @nonlin.activation
    def wave(x, rate=1.0, shift=0.0):
        return np.sin(rate * x) + shift

    module = nt.Module(wave.with_params(rate=[1.0, 1.0], shift=[0.0, 1.0]), learn=["rate"])
    assert repr(module) == "Module(wave, learn=['rate'], rate=[1, 1])"
    assert list(module.state_dict()) == ["rate", "shift"]
    x, optimiser = torch.rand(50, 2), torch.optim.SGD(module.parameters(), lr=2)
    for _ in range(100):
        optimiser.zero_grad()
        (module(x) - (x * torch.tensor([0.5, 1.3])).sin() - torch.arange(2)).square().mean().backward()
        optimiser.step()
    assert_close(module.rate.data, torch.tensor([0.5, 1.3]), atol=1e-3, rtol=0)
    for other in copy.deepcopy(module), pickle.loads(pickle.dumps(module)):
        assert other.rate is not module.rate
        assert_close(other(x), module(x))


def test_module_names_a_parameter_that_it_cannot_learn():
    with pytest.raises(ValueError, match="did you mean 'beta'"):
        nt.Module("swish", learn=["bet"])


def with_arrays(array):
    fixed = nt.Module("prelu", weight=array([0.1, 0.2]))
    return nn.Sequential(fixed, nt.Module("swish", learn="beta", beta=array([2.0, 3.0])))


def expected_with_arrays(x):
    y = torch.where(x > 0, x, x * torch.tensor([0.1, 0.2]))
    return y * torch.sigmoid(y * torch.tensor([2.0, 3.0]))


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize(("array", "keys"), [(torch.tensor, slice(None)), (np.array, slice(1, None))])
def test_a_module_built_on_the_meta_device_loads(array, keys, assign):
    """Without its first key, the checkpoint is one of release 0.1.0."""
    checkpoint, x = dict(list(with_arrays(array).state_dict().items())[keys]), torch.randn(9, 2)
    with torch.device("meta"):
        model = with_arrays(array)
    (model if assign else model.to_empty(device="cpu")).load_state_dict(checkpoint, assign=assign)
    assert_close(model(x), expected_with_arrays(x))


def test_leaving_the_meta_device_and_resetting_give_the_first_values():
    with torch.device("meta"):
        model = with_arrays(np.array)
    x = torch.randn(9, 2)
    assert_close(model.to_empty(device="cpu")(x), expected_with_arrays(x))
    for module in model:
        for tensor in module.state_dict().values():
            tensor.zero_()
        module.reset_parameters()
    assert_close(model(x), expected_with_arrays(x))


def test_prelu_leaves_the_meta_device_with_its_first_value():
    assert nt.PReLU(3, 0.5, device="meta").to_empty(device="cpu").weight.tolist() == [0.5] * 3


def test_values_that_were_never_known_are_not_made_up():
    with torch.device("meta"):
        model = with_arrays(torch.tensor)
    assert model.to_empty(device="cpu")(-torch.ones(2)).isnan().all()
    with pytest.raises(RuntimeError, match="first value is unknown"):
        model[0].reset_parameters()
    with pytest.raises(RuntimeError, match=r"Missing key.*0\.weight"):
        model.load_state_dict({"1.beta": torch.ones(2)})
