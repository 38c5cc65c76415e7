import copy
import gc
import pickle
import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers
from torch import nn
from torch.testing import assert_close

import nonlin
import nonlin.torch as nt
from nonlin.torch import configuration


def test_hooks_and_sharing_carry_over_from_an_accelerated_model():
    shared, x, calls = nn.GELU(), torch.randn(4), []
    model = nt.accelerate(nn.Sequential(shared, shared).eval())
    handle = shared.register_forward_hook(lambda module, *_: calls.append(module))
    nt.replace(model, "gelu", "mish")
    assert_close(model(x), F.mish(F.mish(x)))
    handle.remove()
    model(x)
    assert calls == [model[0], model[0]] and model[0] is model[1] and not model[0].training


def test_a_model_that_is_one_activation():
    model, x = nt.replace(nt.accelerate(nn.GELU()), "gelu", "mish"), torch.randn(4)
    assert type(model) is nt.Mish
    assert_close(model(x), F.mish(x))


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


TOKENS = torch.arange(14).view(2, 7)
wavy = nonlin.activation(lambda x: x + np.sin(x), name="wavy")


def transformer(kind, auto=transformers.AutoModel):
    sizes = {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(kind, **sizes, intermediate_size=24, initializer_range=0.5)
    return auto.from_config(config).eval()


def reloaded(model, folder, **options):
    model.save_pretrained(folder)
    return type(model).from_pretrained(folder, **options)


@pytest.mark.parametrize(
    ("kind", "old", "new"),
    [("gpt2", "gelu_tanh", "relu"), ("llama", "silu", "gelu_tanh"), ("bert", "gelu", "swish")],
)
def test_a_saved_transformer_reloads_with_the_new_function(kind, old, new, tmp_path):
    model = transformer(kind)
    shared, settings = model.config, model.config.to_dict()
    nt.replace(model, old, new)
    assert_close(reloaded(model, tmp_path)(TOKENS)[0], model(TOKENS)[0], rtol=1e-4, atol=1e-4)
    assert shared.to_dict() == settings


class Cube(nn.Module):
    def forward(self, x):
        return x**3 / 9


REFUSED = {
    "formula": lambda model: nt.replace(model, "gelu", wavy),
    "setting": lambda model: nt.replace(model, "gelu", "leaky_relu:negative_slope=0.3"),
    "learned": lambda model: nt.replace(model, "gelu", nt.Module("swish", learn="beta")),
    "unknown module": lambda model: nt.replace(model, "gelu", Cube()),
    "one layer": lambda model: nt.replace(model.bert.encoder.layer[0], "gelu", "relu"),
    "in the code": lambda model: nt.replace(model, "tanh", "relu"),
    "in the code of a part": lambda model: nt.replace(model.bert.pooler, "tanh", nn.ReLU()),
    "in the code, and given alone": lambda model: nt.replace(model.bert.pooler.activation, "tanh", "relu"),
}
NOTICE = r"nonlin\.torch\.replace changed this model"


def advice_in(refusal):
    key, value = re.search(r"load it with (\w+)=(None|\W+\w+)", str(refusal.value)).groups()
    return {key: None if value == "None" else value.lstrip("\\'")}


@pytest.mark.parametrize("change", REFUSED)
def test_what_a_configuration_cannot_name_saves_but_refuses_to_load(change, tmp_path, monkeypatch):
    model = transformer("bert", transformers.AutoModelForSequenceClassification)
    monkeypatch.delattr(gc, "get_objects")
    REFUSED[change](model)
    expected = model(TOKENS).logits
    for part in copy.deepcopy(model).bert, model:
        with pytest.raises((KeyError, ValueError), match=NOTICE) as refusal:
            reloaded(part, tmp_path)
    assert advice_in(refusal) == ({"nonlin_notice": None} if "code" in change else {"hidden_act": "gelu"})
    for kind in type(model), transformers.AutoModelForSequenceClassification:
        for attention in None, "eager":
            with pytest.raises((KeyError, ValueError), match=NOTICE):
                kind.from_pretrained(tmp_path, attn_implementation=attention)
        REFUSED[change](again := kind.from_pretrained(tmp_path, **advice_in(refusal)))
        assert_close(again(TOKENS).logits, expected)
    assert_close(model(TOKENS).logits, expected)


def test_a_change_to_a_part_is_named_if_it_covers_every_place(tmp_path):
    model = transformer("bert")
    shared = model.config
    nt.replace(model.encoder, "gelu", "relu")
    assert_close(reloaded(model, tmp_path)(TOKENS)[0], model(TOKENS)[0])
    assert (model.config.hidden_act, shared.hidden_act) == ("relu", "gelu")
    own = model.config
    model.save_pretrained(tmp_path)
    assert model.config is own is model.encoder.config


def test_layers_that_are_wrapped_after_a_change_do_not_spoil_the_configuration(tmp_path):
    from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

    model = pickle.loads(pickle.dumps(nt.replace(transformer("bert"), "gelu", "relu")))
    model.encoder.layer[0] = checkpoint_wrapper(model.encoder.layer[0])
    assert_close(reloaded(model, tmp_path)(TOKENS)[0], model(TOKENS)[0])


def test_an_unpickled_record_still_guards_the_save(tmp_path, monkeypatch):
    model = transformer("bert")
    nt.replace(model.pooler, "tanh", "relu")
    stored, kind = pickle.dumps(model), transformers.PreTrainedModel
    # As in a process that has not called replace.
    monkeypatch.setattr(kind, "save_pretrained", kind.save_pretrained.__wrapped__)
    configuration._update_before_saving.cache_clear()
    with pytest.raises(ValueError, match=NOTICE):
        reloaded(pickle.loads(stored), tmp_path)


class Learning(transformers.BertModel):
    def __init__(self, config):
        super().__init__(config)
        nt.replace(self, "gelu", nt.Swish(1.5, learn="beta"))


def test_a_model_that_calls_replace_as_it_is_built_loads(tmp_path):
    model = Learning(transformer("bert").config).eval()
    nn.init.constant_(model.encoder.layer[0].intermediate.intermediate_act_fn.beta, 3)
    assert_close(reloaded(model, tmp_path)(TOKENS)[0], model(TOKENS)[0])


def test_a_composite_model_and_each_changed_part_refuse_to_load(tmp_path):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.CLIPConfig(
        text_config=sizes | {"vocab_size": 50}, vision_config=sizes | {"image_size": 4, "patch_size": 2}
    )
    model = transformers.CLIPModel(config)
    nt.replace(model.text_model, "quick_gelu", "relu")
    assert reloaded(model, tmp_path).config.text_config.hidden_act == "relu"
    nt.replace(model.text_model, "relu", wavy)
    model.save_pretrained(tmp_path)
    for kind in transformers.CLIPTextModel, transformers.CLIPModel:
        with pytest.raises(ValueError, match=NOTICE) as refusal:
            kind.from_pretrained(tmp_path)
    assert_close(type(model).from_pretrained(tmp_path, **advice_in(refusal)).state_dict(), model.state_dict())


def test_a_second_replace_makes_a_configuration_loadable_again(tmp_path):
    model = nt.replace(nt.replace(transformer("bert"), "gelu", wavy), wavy, "mish")
    assert reloaded(model, tmp_path).config.hidden_act == "mish"


def test_undoing_a_change_to_the_code_lifts_the_refusal(tmp_path):
    model = transformer("bert")
    settings = model.config.to_dict()
    nt.replace(nt.replace(model, "tanh", "relu"), "relu", "tanh")
    assert model.config.to_dict() == settings
    assert_close(reloaded(model, tmp_path)(TOKENS)[1], model(TOKENS)[1])


def test_a_model_whose_parts_hold_copies_of_its_configuration(tmp_path):
    config = transformers.T5Config(vocab_size=50, d_model=16, d_ff=24, num_layers=1, num_heads=2, d_kv=8)
    model = nt.replace(transformers.T5Model(config).eval(), "relu", "mish")
    assert_close(*(m(TOKENS, decoder_input_ids=TOKENS)[0] for m in (reloaded(model, tmp_path), model)))
