"""PyTorch's own sample inputs for its operators, from the installed package."""

from functools import partial

import pytest
import torch
from torch.testing import assert_close

import nonlin
from tests.support.repeats import slow

from .references import with_gradients

ELEMENTWISE = [
    "relu",
    "relu6",
    "leaky_relu",
    "elu",
    "celu",
    "selu",
    "silu",
    "mish",
    "logsigmoid",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "softplus",
    "softsign",
    "softshrink",
    "hardshrink",
    "tanhshrink",
    "threshold",
    "gelu",
    "prelu",
    "glu",
    "softmin",
]
OPERATORS = [f"nn.functional.{name}" for name in ELEMENTWISE] + [
    "sigmoid",
    "tanh",
    "exp",
    "softmax",
    "log_softmax",
]


@pytest.fixture(scope="module")
def database():
    with torch.random.fork_rng():
        from torch.testing._internal.common_methods_invocations import op_db
    return {op.name: op for op in op_db if not op.variant_test_name}


def through_module(name, x, *args, **kwargs):
    """nonlin's modules take their settings in the order that PyTorch's functions do."""
    if name == "prelu":
        weight = kwargs["weight"] if kwargs else args[0]
        return torch.func.functional_call(nonlin.torch.PReLU(), {"weight": weight}, x)
    if name == "hardtanh":  # The module, like PyTorch's, refuses equal bounds.
        return nonlin.hard_tanh(x, **kwargs)
    return getattr(nonlin.torch, name.capitalize())(*args, **kwargs)(x)


@pytest.mark.one_in(2)
@pytest.mark.xdist_group("opinfo")
@pytest.mark.parametrize("dtype", [torch.float32, *slow(torch.float64)])
@pytest.mark.parametrize("operator", OPERATORS)
def test_values_and_gradients(database, operator, dtype):
    op = database[operator]
    samples = list(op.sample_inputs("cpu", dtype, requires_grad=True))
    assert samples
    for sample in samples:
        args, kwargs = sample.args, sample.kwargs
        ours = partial(through_module, operator.rpartition(".")[2])
        tensors = [a.requires_grad_() for a in (sample.input, *args, *kwargs.values()) if torch.is_tensor(a)]
        results = [
            with_gradients(lambda x, *_, f=f, a=args, k=kwargs: f(x, *a, **k), *tensors) for f in (ours, op)
        ]
        assert_close(*results, msg=lambda text, sample=sample: f"{sample}: {text}")


@pytest.mark.xdist_group("opinfo")
@pytest.mark.parametrize("dtype", [torch.float32, *slow(torch.float64)])
def test_cross_entropy(database, dtype):
    with torch.random.fork_rng():
        from torch.testing._internal.common_modules import module_inputs_torch_nn_CrossEntropyLoss

    samples = database["nn.functional.cross_entropy"].sample_inputs("cpu", dtype, requires_grad=True)
    cases = [(sample.kwargs, (sample.input, *sample.args)) for sample in samples]
    for sample in module_inputs_torch_nn_CrossEntropyLoss(None, "cpu", dtype, True, True):
        cases.append((sample.constructor_input.kwargs, sample.forward_input.args))
    assert len(cases) > 100
    for options, (x, target) in cases:
        tensors = [x, target.detach().requires_grad_()] if target.is_floating_point() else [x]
        results = [
            with_gradients(lambda x, t=target, f=library.CrossEntropyLoss(**options): f(x, t), *tensors)  # noqa: B008
            for library in (nonlin.torch, torch.nn)
        ]
        assert_close(*results, equal_nan=True, msg=lambda text, options=options: f"{options}: {text}")
