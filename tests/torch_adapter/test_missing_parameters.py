"""What a learned parameter holds after transformers has loaded a checkpoint."""

import numpy as np
import pytest
import torch
import transformers
from torch import nn
from torch.testing import assert_close

import nonlin.torch as nt


def activations():
    return nn.Sequential(
        nt.Swish(1.5, learn="beta", channels=4),
        nt.Module("snake", learn="alpha", alpha=0.5),
        nt.Module("prelu", weight=np.array([0.1, 0.2, 0.3, 0.4])),
        nt.Rational(learn=True),
        nt.PReLU(4, 0.125),
    )


class Plain(transformers.PreTrainedModel):
    config_class = transformers.BertConfig

    def __init__(self, config):
        super().__init__(config)
        self.linear = nn.Linear(4, 4)
        self.add_activations()
        self.post_init()

    def add_activations(self):
        pass


class Learning(Plain):
    def add_activations(self):
        self.activations = activations()


class Choosy(Learning):
    def _init_weights(self, module):
        if isinstance(module, nn.PReLU):
            nn.init.zeros_(module.weight)


@pytest.fixture(autouse=True)
def empty_tensors_hold_nan():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


def trained(module):
    with torch.no_grad():
        for tensor in module.state_dict().values():
            tensor += 1
    return module


def test_what_the_checkpoint_lacks_has_its_starting_value(tmp_path):
    Plain(transformers.BertConfig()).save_pretrained(tmp_path)
    model, missing = Learning.from_pretrained(tmp_path, output_loading_info=True)
    assert_close(model.activations.state_dict(), activations().state_dict())
    assert "activations.0.beta" in missing["missing_keys"] and model.activations[0].beta.requires_grad
    assert Choosy.from_pretrained(tmp_path).activations[-1].weight.tolist() == [0] * 4


def test_what_it_has_is_kept_beside_what_it_lacks(tmp_path):
    model = trained(Learning(transformers.BertConfig()))
    checkpoint, lost = model.state_dict(), f"3.{model.activations[3].learn[0]}"
    del checkpoint[f"activations.{lost}"]
    model.save_pretrained(tmp_path, state_dict=checkpoint)
    expected = model.activations.state_dict() | {lost: activations().state_dict()[lost]}
    assert_close(Learning.from_pretrained(tmp_path).activations.state_dict(), expected)


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_values_from_elsewhere_outlast_the_initialisation_of_a_model(device):
    values, model = trained(activations()).state_dict(), Plain(transformers.BertConfig())
    with torch.device(device):
        model.activations = activations()
    model.activations.load_state_dict({name: a.clone() for name, a in values.items()}, assign=True)
    model.init_weights()
    assert_close(model.activations.state_dict(), values)
