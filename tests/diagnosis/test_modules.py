"""PyTorch modules."""

import copy
import random
import threading

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import nonlin
from nonlin.comparison.learners import seeding

X = torch.randn(64, 16, generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def stack(make, depth, *head):
    return nn.Sequential(*(m for _ in range(depth) for m in (nn.Linear(16, 16), make())), *head)


class Calling(nn.Module):
    def __init__(self, function, *children):
        super().__init__()
        self.run, self.parts = lambda *args, **kwargs: function(*args, **kwargs), nn.ModuleList(children)

    def forward(self, *args, **kwargs):
        return self.run(*self.parts, *args, **kwargs)


def residual(*branch):
    return Calling(lambda f, x: x + f(x), nn.Sequential(*branch))


def numbers(model, x=X):
    return np.array([row[2:] for row in nonlin.diagnose(model, x).rows])


def discarding(change):
    return lambda x: (change(x), x)[1]


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: nn.ReLU(inplace=True), "relu"),
        (lambda: nonlin.torch.ReLU(inplace=True), "relu"),
        (lambda: Calling(F.relu), "relu"),
        (lambda: Calling(lambda x: torch.relu(input=x)), "relu"),
        (lambda: Calling(discarding(torch.Tensor.relu_)), "relu"),
        (lambda: Calling(discarding(lambda x: nonlin.relu(x, out=x))), "relu"),
        (lambda: Calling(lambda x: nonlin.relu.gated(x, torch.ones_like(x))), "relu"),
        (lambda: Calling(lambda x: nonlin.relu.dense(x, torch.eye(16))), "relu"),
        (lambda: Calling(nonlin.Network([(torch.eye(16), None, "relu")])), "relu"),
        (lambda: Calling(lambda x: F.leaky_relu(x, 0.25)), "leaky_relu:negative_slope=0.25"),
        (lambda: Calling(lambda x: F.softplus(x, 2)), "softplus:beta=2"),
        (lambda: Calling(lambda x: F.gelu(x, approximate="tanh")), "gelu_tanh"),
        (lambda: Calling(torch.special.expit), "sigmoid"),
        (lambda: nn.PReLU(16), "prelu:weight=0.25"),
        (lambda: nonlin.torch.Module("swish", learn="beta", channels=16, beta=2), "swish:beta=2"),
        (lambda: nonlin.torch.Module("tanh:depth=3"), "tanh:depth=3"),
        (nn.Tanhshrink, "tanh_shrink"),
        (nn.ReLU6, "relu6"),
    ],
)
def test_each_way_to_call_an_activation_gives_the_same_rows(make, name):
    model = stack(make, 3)
    plain = nn.Sequential(*(nonlin.torch.Module(name) if i % 2 else m for i, m in enumerate(model)))
    assert [row[:2] for row in nonlin.diagnose(model, X).rows] == [(place, name) for place in "135"]
    np.testing.assert_allclose(numbers(model), numbers(plain), rtol=1e-3)


def test_the_gradients_are_autograds():
    model, sums = stack(nn.Tanh, 3, nn.Softmax(-1)), []
    for linear in model[:-1:2]:
        linear.register_forward_hook(lambda module, args, y: sums.append(y))
    y = model(X)
    grads = torch.autograd.grad(y, sums, torch.randn(y.shape, generator=torch.Generator().manual_seed(0)))
    np.testing.assert_allclose(numbers(model)[:, 3], [g.norm() / grads[-1].norm() for g in grads], rtol=1e-5)


def test_a_known_module_is_one_row_whatever_it_calls():
    from transformers.activations import NewGELUActivation

    assert [row.activation for row in nonlin.diagnose(stack(NewGELUActivation, 1), X).rows] == ["gelu_tanh"]


def test_the_surroundings_change_nothing():
    model = stack(nn.Mish, 4)
    expected = numbers(model)
    for same in (
        nonlin.torch.accelerate(copy.deepcopy(model)),
        copy.deepcopy(model).requires_grad_(False),
        Calling(lambda f, x: checkpoint(f, x, use_reentrant=False), model),
        Calling(lambda f, x: checkpoint(f, x, use_reentrant=True), model),
        Calling(lambda f, x: {"y": [f(x.mul_(1))], "count": torch.tensor(1)}, model),
    ):
        np.testing.assert_allclose(numbers(same), expected, rtol=1e-5)
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            np.testing.assert_array_equal(numbers(model, X + 0), expected)
    with torch.inference_mode():
        np.testing.assert_array_equal(numbers(copy.deepcopy(model)), expected)
    np.testing.assert_array_equal(numbers(model, X.double().numpy()), expected)
    np.testing.assert_allclose(numbers(model.bfloat16(), X.bfloat16()), expected, atol=0.07)


@pytest.mark.slow
def test_a_compiled_model_runs_eagerly():
    model = stack(nonlin.torch.Mish, 2)
    np.testing.assert_array_equal(numbers(torch.compile(model)), numbers(model))


def test_a_network_of_tensors_is_measured_as_its_module_is():
    model = stack(nn.Tanh, 3)
    net = nonlin.Network([(m.weight, m.bias, "tanh") for m in model[::2]])
    np.testing.assert_allclose(numbers(net)[:, [0, 1, 2, 4]], numbers(model)[:, [0, 1, 2, 4]], rtol=1e-4)


def test_the_model_is_left_as_it_was_even_after_an_error():
    class Restless(nn.Module):
        def forward(self, x):
            self.seen = random.random(), np.random.rand()
            return x.add_(1)

    tail = nn.BatchNorm1d(16), nn.Dropout(), nn.utils.spectral_norm(nn.Linear(16, 16)), nn.RReLU()
    model = nn.Sequential(Restless(), stack(nn.ReLU, 2, *tail))
    model[1][0].eval().weight.grad = torch.ones(16, 16)
    waiting, x, fired = model(X.clone()).sum(), X.clone(), []
    model[1][2].weight.register_hook(fired.append)
    model[1][1].register_full_backward_hook(lambda *_: None)

    def state():
        tensors = [*model.state_dict().values(), torch.get_rng_state(), x]
        grads = [p.grad is not None and p.grad.tolist() for p in model.parameters()]
        attributes = [{name: id(value) for name, value in vars(m).items()} for m in model.modules()]
        return [t.tolist() for t in tensors], grads, attributes, random.getstate(), np.random.get_state()[2]

    before = state()
    np.testing.assert_array_equal(numbers(model, x), numbers(model, x))
    with pytest.raises(ValueError, match=r"cannot take x \(of shape \(64, 3\).*cannot be multiplied"):
        nonlin.diagnose(model, x[:, :3])
    assert state() == before and not fired
    waiting.backward()
    assert fired


def test_another_threads_calls_are_not_counted():
    def in_thread(x):
        thread = threading.Thread(target=lambda: nonlin.mish(x.detach()))
        thread.start()
        thread.join()
        return x.tanh()

    assert [row.activation for row in nonlin.diagnose(Calling(in_thread), X).rows] == ["tanh"]


def test_tokens_and_several_arguments():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), 2).eval()
    parts, ids = (nn.Embedding(50, 16), encoder), torch.randint(50, (4, 7))
    spread = Calling(lambda embed, f, ids, mask: f(embed(ids), src_key_padding_mask=mask), *parts)
    found = nonlin.diagnose(spread, {"ids": ids, "mask": ids > 45})
    assert [row.place for row in found.rows] == ["parts.1.layers.0", "parts.1.layers.1"]
    assert not found.problems and nonlin.diagnose(spread, (ids, ids > 45)).rows == found.rows

    class Whole(nn.Linear):
        def forward(self, batch):
            return F.relu(F.relu(super().forward(batch["rows"])))

    places = [row.place for row in nonlin.diagnose(Whole(16, 4), {"rows": X}).rows]
    assert places == ["forward (call 1)", "forward (call 2)"]


@pytest.mark.parametrize(
    ("layer", "shape"),
    [(nn.Conv1d(3, 4, 1), (9, 3, 5)), (nn.Conv2d(3, 4, 1), (9, 3, 5, 5)), (nn.Linear(3, 4), (9, 5, 5, 3))],
)
def test_a_unit_is_an_output_of_the_layer_before(layer, shape):
    layer.bias.data = torch.tensor([-99.0, 99, 99, 99])
    assert nonlin.diagnose(nn.Sequential(layer, nn.ReLU()), torch.randn(shape)).rows[0].dead == 0.25


def test_weights_that_start_at_or_near_zero_are_no_problem():
    for scale in (0, 1e-7):
        blocks = [residual(nn.Linear(16, 16), nn.GELU(), nn.Linear(16, 16)) for _ in range(8)]
        for block in blocks:
            block.parts[0][2].weight.data *= scale
        assert not nonlin.diagnose(nn.Sequential(*blocks, stack(nn.ReLU, 1, nn.Linear(16, 1))), X).problems


def test_a_gate_is_neither_a_problem_nor_replaced():
    def gated():
        return Calling(lambda f, x: x * f(99 + x), nn.Sigmoid())

    assert not nonlin.diagnose(stack(gated, 2, nn.Linear(16, 1)), X).problems
    model = stack(nn.Sigmoid, 15, gated(), nn.Linear(16, 1))
    exec(nonlin.diagnose(model, X).advice, {"nonlin": nonlin, "model": model})
    assert [type(m) for m in (model[1], model[-2].parts[0])] == [nonlin.torch.Module, nn.Sigmoid]


class Holding(nn.Sequential):
    def __init__(self):
        super().__init__(*(nn.Linear(16, 16) for _ in range(40)), nn.Linear(16, 1), nn.Sigmoid())
        self.function = torch.tanh

    def forward(self, x):
        *hidden, last, output = self
        for layer in hidden:
            x = self.function(layer(x))
        return output(last(x))


def exploding_residual():
    model = nn.Sequential(*(residual(nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 16)) for _ in range(12)))
    for parameter in model.parameters():
        parameter.data *= 12
    return model.append(nn.Linear(16, 1)).append(nn.Sigmoid())


@pytest.mark.parametrize(
    "build",
    [
        lambda: stack(nn.Sigmoid, 15, nn.Linear(16, 1), nn.Sigmoid()),
        lambda: stack(lambda: nonlin.torch.Module(MINE), 15, nn.Linear(16, 1), nn.Sigmoid()),
        exploding_residual,
        Holding,
    ],
)
def test_the_advice_makes_a_module_learn_and_keeps_its_output(build):
    model, target = build(), (X[:, :1] > 0).float()
    exec(nonlin.diagnose(model, X).advice, {"nonlin": nonlin, "model": model})
    assert type(model[-1]) is nn.Sigmoid and not nonlin.diagnose(model, X).problems
    optimiser = torch.optim.Adam(model.parameters(), 0.003)
    for _ in range(40):
        optimiser.zero_grad()
        F.binary_cross_entropy(model(X), target).backward()
        optimiser.step()
    assert (model(X).round() == target).float().mean() > 0.9


MINE = nonlin.activation(lambda x: np.tanh(x) / 4)


def test_names_in_the_advice_stay_text():
    model = nn.Sequential()
    for number in range(15):
        model.add_module(f"')\nraise SystemExit #{number}", stack(lambda: Calling(torch.sigmoid), 1))
        model.add_module(f"')\nraise SystemExit ##{number}", stack(lambda: nonlin.torch.Module(MINE), 1))
    advice = nonlin.diagnose(model, X).advice
    exec(advice, {"nonlin": nonlin, "model": model})
    assert "call nonlin.get('sigmoid:depth=29') in place of sigmoid" in advice


def test_errors_name_the_cause():
    for model, x, words in [
        (nn.Sequential(nn.Linear(16, 2), nn.Identity(), nn.Softmax(-1)), X, "no elementwise activation"),
        (nn.Sequential(nn.LazyLinear(2), nn.ReLU()), X, "no weights yet"),
        (Calling(lambda x: x.relu().argmax(1)), X, "no gradient can be sent back"),
        (stack(nn.ReLU, 1), X * torch.nan, "x holds NaN"),
        (stack(nn.ReLU, 1), X[:0], "x is empty"),
        (stack(nn.ReLU, 1), "text", r"cannot take x \(str\)"),
    ]:
        with pytest.raises(ValueError, match=words):
            nonlin.diagnose(model, x)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["openai-community/gpt2", "sentence-transformers/all-MiniLM-L6-v2", "microsoft/resnet-50"]
)
def test_pretrained_models_have_no_problem(name):
    from transformers import AutoModel

    x = torch.randn(2, 3, 64, 64) if "resnet" in name else torch.randint(20_000, (2, 16))
    assert nonlin.diagnose(AutoModel.from_pretrained(name), x).problems == set()


def test_it_waits_for_a_seeded_fit_in_another_thread():
    """Both seed the process's generators, so the fit would otherwise not repeat."""
    model = stack(nn.ReLU, 1)
    nonlin.diagnose(model, X)  # The next call has nothing to import or compile.
    other = threading.Thread(target=nonlin.diagnose, args=(model, X))
    with seeding.seeded(5):
        other.start()
        other.join(0.5)
        assert other.is_alive()
    other.join()
