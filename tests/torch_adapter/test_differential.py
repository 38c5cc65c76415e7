"""Random models, used in random ways, give the original's values, gradients and exceptions."""

import copy
import random
from functools import partial

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import nonlin.torch as nt
from tests.support.repeats import slow

pytestmark = [pytest.mark.filterwarnings("ignore::UserWarning"), pytest.mark.usefixtures("any_size")]

WIDTH = 6
MAKERS = [
    *[partial(nn.Linear, WIDTH, WIDTH)] * 8,
    partial(nn.Linear, WIDTH, WIDTH, bias=False),
    *(nn.ReLU, nn.Mish, nn.Tanh, nn.PReLU, nn.RReLU, nn.Identity, nn.Dropout, nt.Swish),
    *(
        partial(nn.SiLU, True),
        partial(nn.LeakyReLU, 0.3),
        partial(nn.Softplus, 2, 1),
        partial(nn.LayerNorm, WIDTH),
    ),
    *(partial(nn.Softmax, -1), partial(nn.LogSoftmax, 1), partial(nt.Module, "swish", learn=True)),
]


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x.clone())


def random_model(rng, depth=2):
    def child():
        return random_model(rng, depth - 1) if depth and rng.random() < 0.15 else rng.choice(MAKERS)()

    kind = rng.choice([nn.Sequential] * 4 + [Residual])
    return kind(nn.Linear(WIDTH, WIDTH), *(child() for _ in range(rng.randrange(7))))


def gradients(y, leaves, **options):
    return torch.autograd.grad(y.square().sum(), leaves, materialize_grads=True, **options)


def twice(model, x, leaves):
    return gradients(sum(g.square().sum() for g in gradients(model(x), leaves, create_graph=True)), leaves)


def after_a_step_of_the_biases(model, x, leaves):
    y = model(x)
    with torch.no_grad():
        for module in model.modules():
            if isinstance(module, nn.Linear) and module.bias is not None:
                module.bias += 0.25
    return gradients(y, leaves)


USES = [
    lambda model, x, leaves: torch.no_grad()(model)(x),
    lambda model, x, leaves: (y := model(x), gradients(y, leaves)),
    lambda model, x, leaves: gradients(checkpoint(model, x, use_reentrant=False), leaves),
    lambda model, x, leaves: torch.autograd.grad(model(x).sum(), leaves, materialize_grads=True),
    lambda model, x, leaves: model(x[..., 1:]),
    lambda model, x, leaves: model(x.float()),
    twice,
    after_a_step_of_the_biases,
]
CHANGES = [
    lambda module, rng: module.train(rng.random() < 0.5),
    lambda module, rng: module.requires_grad_(rng.random() < 0.5),
    lambda module, rng: module.register_forward_hook(lambda _, inputs, y: 2 * y),
    lambda module, rng: isinstance(module, nn.Sequential) and module.insert(1, rng.choice(MAKERS)().double()),
    lambda module, rng: None,
]


def story(model, seed):
    """Each use's outcome, with a change to the model before it."""
    rng, outcomes = random.Random(seed), []
    for _ in range(6):
        torch.manual_seed(rng.randrange(2**31))
        rng.choice(CHANGES)(rng.choice(list(model.modules())), rng)
        x = torch.randn(*rng.choice([(1,), (3,), (2, 5), (70,)]), WIDTH, dtype=torch.float64)
        x.requires_grad_(rng.random() < 0.3)
        leaves = [a for a in (x, *model.parameters()) if a.requires_grad]
        try:
            outcomes.append(rng.choice(USES)(model, x * 1, leaves))
        except (RuntimeError, ValueError) as error:
            outcomes.append(error)
    return outcomes


@pytest.mark.parametrize("first", [0, 30, *slow(60, 90)])
def test_a_random_model_equals_the_original(first):
    compared = 0
    for seed in range(first, first + 30):
        rng = random.Random(seed)
        torch.manual_seed(seed)
        model = random_model(rng).double().train(rng.random() < 0.5)
        fast = nt.accelerate(copy.deepcopy(model), more_memory=rng.random() < 0.5)
        for ours, theirs in zip(story(fast, seed), story(model, seed), strict=True):
            if not isinstance(theirs, Exception):
                assert not isinstance(ours, Exception), (seed, ours)
                assert_close(
                    ours, theirs, rtol=1e-6, atol=1e-6, msg=lambda text, seed=seed: f"{seed}: {text}"
                )
                compared += 1
            elif "modified by an inplace operation" not in str(theirs):  # nonlin may need fewer tensors.
                assert (type(ours), str(ours)) == (type(theirs), str(theirs)), seed
    assert compared > 90
