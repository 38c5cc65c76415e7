import copy
import importlib.util
import logging
import pickle
import runpy
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import nonlin
import nonlin.torch as nt
from nonlin.torch.recognition import _FOREIGN

from .references import leaf, with_gradients


def is_ours(module):
    return type(module).__module__.startswith("nonlin")


def test_settings_hooks_and_shared_weights_carry_over(caplog):
    shared, tied, calls = nn.PReLU(3), nn.PReLU(3), []
    tied.weight = shared.weight
    model = nn.Sequential(shared, nn.ELU(0.3), shared, tied, nn.Softmax(0), nn.ReLU()).eval()
    handle = model[1].register_forward_hook(lambda module, *_: calls.append(module))
    x, weight, keys = torch.randn(4, 3), shared.weight, list(model.state_dict())
    expected = model(x)
    with caplog.at_level(logging.INFO, "nonlin"):
        assert nt.accelerate(model) is model
    assert [is_ours(module) for module in model] == [True] * 5 + [False]
    assert model[0] is model[2] and model[3].weight is model[0].weight is weight
    assert list(model.state_dict()) == keys and not model[1].training
    assert_close(model(x), expected)
    handle.remove()
    model(x)
    assert calls[1:] == [model[1]]
    assert "changed 1 (ELU)" in caplog.text and "left 5 (ReLU): it would be no faster" in caplog.text


class Doubled(nn.Mish):
    def forward(self, x):
        return 2 * super().forward(x)


def test_what_is_left_alone():
    patched = nn.Mish()
    patched.forward = torch.neg
    costly = [nn.Tanh(), nn.Sigmoid(), nn.LogSoftmax(0), nn.SiLU(inplace=True)]
    never = [Doubled(), patched, nn.Softplus(threshold=5), nn.ReLU(), nn.Identity(), nt.Mish()]
    model, x = nn.Sequential(*costly, *never), torch.randn(5)
    expected = model(x)
    assert list(nt.accelerate(model)) == costly + never
    nt.accelerate(model, more_memory=True)
    assert all(map(is_ours, model[:4])) and list(model[4:]) == never and model[3].inplace
    assert_close(model(x), expected)


def test_a_model_that_is_one_activation():
    assert type(nt.accelerate(nn.Mish())) is nt.Mish


def test_a_held_function_still_takes_its_further_arguments():
    model, x = nn.Module(), torch.randn(4)
    model.plain, model.tanh_form, model.other = F.gelu, partial(F.gelu, approximate="tanh"), F.dropout
    model = pickle.loads(pickle.dumps(nt.accelerate(model)))
    assert (repr(model.plain), repr(model.tanh_form), model.other) == (
        "nonlin.gelu",
        "nonlin.gelu_tanh",
        F.dropout,
    )
    assert_close(model.plain(x), F.gelu(x))
    assert_close(model.plain(x, approximate="tanh"), model.tanh_form(x))


def load(library):
    """timm's layers are loaded by file, since importing the package needs torchvision."""
    if not library.startswith("timm"):
        return importlib.import_module(library)
    if (package := importlib.util.find_spec("timm")) is None:
        pytest.skip("timm is not installed")
    file = Path(package.origin).parents[1].joinpath(*library.split(".")).with_suffix(".py")
    return SimpleNamespace(**runpy.run_path(str(file), run_name=library))


@pytest.mark.parametrize("library", _FOREIGN)
def test_other_libraries_classes(library):
    source = load(library)
    for name in _FOREIGN[library].keys() - {"XIELUActivation", "LinearActivation"}:
        old = getattr(source, name)(*(-0.1, 1) * name.startswith("Clipped")).double()
        (new,) = nt.accelerate(nn.Sequential(old), more_memory=True)
        x = leaf(3, 7)
        assert is_ours(new)
        assert_close(with_gradients(new, x), with_gradients(old, x), msg=name)


def small(kind):
    if kind == "mish":
        layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Mish(), nn.Conv2d(4, 4, 3), nn.Mish()
        return nn.Sequential(*layers), torch.randn(2, 3, 8, 8, dtype=torch.float64)
    transformers = load("transformers")
    sizes = {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(kind, **sizes, intermediate_size=24, initializer_range=0.5)
    return transformers.AutoModel.from_config(config), torch.randint(50, (2, 7))


@pytest.mark.parametrize("kind", ["gpt2", "distilbert", "llama", "mish"])
def test_whole_models_keep_their_outputs_and_gradients(kind):
    model, x = small(kind)
    fast = nt.accelerate(copy.deepcopy(model.double().eval()))
    assert sum(map(is_ours, fast.modules())) == 2
    assert_close(*(with_gradients(lambda *_, m=m: m(x)[0], *m.parameters()) for m in (fast, model)))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("new", ["mish", nt.Module("mish")])
def test_replace_reaches_the_transformers_fused_path(new):
    model, expected = (
        nn.Transformer(8, 2, 1, 1, 16, 0.0, f, batch_first=True).eval() for f in ("relu", F.mish)
    )
    expected.load_state_dict(model.state_dict())
    model = copy.deepcopy(nt.replace(model, "relu", new))
    x, padding = torch.randn(2, 3, 8), torch.tensor([[False, False, True], [False] * 3])
    with torch.no_grad():
        assert_close(*(m(x, x, src_key_padding_mask=padding) for m in (model, expected)))


def test_replace_goes_by_function_and_settings():
    model = nn.Sequential(nn.LeakyReLU(0.2), nn.LeakyReLU(), nn.ReLU(True), nt.ReLU(), nn.Softmax(0))
    nt.replace(model, "leaky_relu:negative_slope=0.2", "swish:beta=2")
    nt.replace(model, nonlin.relu, "mish")
    nt.replace(model, "softmax", "sparsemax")
    assert [repr(module) for module in model] == [
        "Swish(beta=2.0)",
        "LeakyReLU(negative_slope=0.01)",
        "Mish(inplace=True)",
        "Mish()",
        "Sparsemax(dim=0)",
    ]


def test_replace_knows_a_users_formula_after_pickling():
    square, cube = (nonlin.activation(f, name="power") for f in (lambda x: x * x, lambda x: x * x * x))
    model = pickle.loads(pickle.dumps(nn.Sequential(nt.Module(square), nt.Module(cube))))
    assert [repr(module) for module in nt.replace(model, cube, "mish")] == ["Module(power)", "Mish()"]


def test_replace_gives_each_place_its_own_weights():
    model = nn.Sequential(nn.ReLU(), nn.Linear(2, 2), nn.ReLU()).double()
    nt.replace(model, "relu", nt.Module("swish", learn=["beta"]))
    assert model[0].beta is not model[2].beta and model[0].beta.dtype == torch.float64


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("gelu", "mish", "holds no gelu.*it holds relu"), ("relu", "glu", "halves"), ("relu", "mihs", "mish")],
)
def test_a_failed_replace_changes_nothing(old, new, message):
    model = nn.Sequential(nn.ReLU())
    with pytest.raises(ValueError, match=message):
        nt.replace(model, old, new)
    assert type(model[0]) is nn.ReLU
