"""What a trace or an export holds for a direct call, and the gradients that it then gives."""

import io
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import nonlin

from .references import NATIVE, with_gradients

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

REQUIRED = {"prelu": ["weight"], "threshold": ["threshold", "value"], "scaled_tanh": ["alpha", "beta"]}
TIES = [[0.0, 0.0, 1.0, -1.0, 0.5, -0.5], [3.0, -3.0, 6.0, -2.0, -30.0, 0.3]]


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def traced(function, x):
    return torch.jit.trace(Calling(function), x)


def exported(function, x):
    return torch.export.export(Calling(function), (x,)).module()


def traced_operators(function, x):
    kinds = [node.kind() for node in traced(function, x).inlined_graph.nodes()]
    return [kind for kind in kinds if kind.startswith("aten::")]


def onnx_model(function, x):
    torch.onnx.export(Calling(function).eval(), (x,), file := io.BytesIO(), input_names=["x"], verbose=False)
    return file.getvalue()


@pytest.mark.parametrize("name", sorted(NATIVE.keys() - {"logsumexp"}))
def test_a_trace_holds_pytorchs_own_operator(name):
    x = torch.randn(2, 6)
    assert traced_operators(nonlin.get(name), x) == traced_operators(NATIVE[name], x)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (nonlin.mish, F.mish),
        (nonlin.swish, F.silu),
        (nonlin.elu.with_params(alpha=0.5), partial(F.elu, alpha=0.5)),
        (lambda x: nonlin.silu.gated(x, x), lambda x: F.silu(x) * x),
        (lambda x: nonlin.softmax(x, 0), lambda x: F.softmax(x, 0)),
    ],
)
def test_an_export_holds_pytorchs_own_operator(ours, theirs):
    assert exported(ours, torch.randn(2, 6)).code == exported(theirs, torch.randn(2, 6)).code


@pytest.mark.parametrize(
    ("function", "operator"),
    [
        (nonlin.mish, "Mish"),
        (nonlin.softsign, "Softsign"),
        (nonlin.hardmax.with_params(axis=0), "Hardmax"),
        (nonlin.shrink.with_params(bias=0.2), "Shrink"),
        (nonlin.hard_sigmoid.with_params(slope=0.3), "HardSigmoid"),
        (nonlin.thresholded_relu.with_params(threshold=0.4), "ThresholdedRelu"),
    ],
)
def test_onnx_holds_its_own_operator(function, operator):
    import onnx
    import onnxruntime

    x = torch.tensor(TIES)
    model = onnx_model(function, 0 * x)
    assert [node.op_type for node in onnx.load_from_string(model).graph.node] == [operator]
    (y,) = onnxruntime.InferenceSession(model).run(None, {"x": x.numpy()})
    assert_close(torch.from_numpy(y), function(x))


@pytest.mark.parametrize("dynamo", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_onnx_holds_the_operators_of_a_formula(dynamo):
    import onnx
    import onnxruntime

    @nonlin.activation
    def formula(x):
        return x * nonlin.ops.erf(nonlin.softplus(x)) + x / (1 + np.exp(-x)) + np.arcsinh(x) + x % 0.75

    x, file = torch.tensor(TIES), io.BytesIO()
    torch.onnx.export(Calling(formula).eval(), (0 * x,), file, input_names=["x"], dynamo=dynamo)
    found = {node.op_type for node in onnx.load_from_string(file.getvalue()).graph.node}
    assert {"Softplus", "Erf", "Sigmoid", "Mod"} <= found and "Exp" not in found
    (y,) = onnxruntime.InferenceSession(file.getvalue()).run(None, {"x": x.numpy()})
    assert_close(torch.from_numpy(y), formula(x))


def check_at_ties(capture, function):
    x = torch.tensor(TIES, dtype=torch.float64, requires_grad=True)
    captured = capture(function, torch.randn_like(x))
    assert_close(with_gradients(captured, x), with_gradients(function, x))


@pytest.mark.one_in(2)
@pytest.mark.parametrize("name", sorted(set(nonlin.names()) - {"gumbel_softmax"}))
def test_a_trace_keeps_values_and_gradients_at_ties(name):
    check_at_ties(traced, nonlin.get(name).with_params(**dict.fromkeys(REQUIRED.get(name, ()), 0.5)))


@pytest.mark.parametrize("capture", [traced, exported])
@pytest.mark.parametrize(
    "function",
    [
        nonlin.mish,
        nonlin.logcosh,
        nonlin.geglu.with_params(approximate="tanh"),
        nonlin.relu.with_params(subgradient=0.5),
        nonlin.relu.with_surrogate(nonlin.softplus),
        nonlin.activation(lambda x: nonlin.mish(2 * x) * np.tanh(x + 1), name="relu"),
        lambda x: nonlin.softmax(x, where=x < 2),
        lambda x: nonlin.swish(x, beta=x[1]),
        lambda x: nonlin.prelu(x, weight=x[1]),
        lambda x: nonlin.prelu(x, weight=x[:, :1]),
    ],
)
def test_what_has_no_plain_operator_keeps_its_gradients(capture, function):
    check_at_ties(capture, function)


def derivatives(function, x, order):
    """Each is the gradient of a weighted sum of the one before, so that it has the mixed terms too."""
    found = [function(x).sin()]
    for _ in range(order):
        weights = torch.arange(1.0, found[-1].shape[-1] + 1)
        found += torch.autograd.grad((found[-1] * weights).sum(), x, create_graph=True)
    return found


@pytest.mark.parametrize(
    ("capture", "function"),
    [
        (exported, nonlin.snake),
        (traced, nonlin.snake),
        (traced, nonlin.logcosh),
        (traced, nonlin.xielu),
        (traced, nonlin.general_relu.with_params(negative_slope=0.3)),
        (traced, nonlin.relu.with_surrogate(nonlin.softplus)),
        (traced, nonlin.entmax15),
        (traced, lambda x: nonlin.softmax(x, where=x < 2)),
        (traced, lambda x: nonlin.swish(x, beta=x[1])),
        (traced, lambda x: nonlin.snake.gated(x, x.flip(0))),
    ],
)
def test_plain_operations_keep_their_second_derivatives(capture, function):
    x = torch.tensor(TIES, dtype=torch.float64, requires_grad=True)
    assert_close(derivatives(capture(function, torch.randn_like(x)), x, 2), derivatives(function, x, 2))


def test_a_third_derivative_is_right_or_nan():
    x, quadratic = torch.randn(5, requires_grad=True), nonlin.activation(lambda x: x * abs(x))
    assert_close(derivatives(traced(quadratic, x.detach()), x, 3), derivatives(quadratic, x, 3))
    assert derivatives(traced(nonlin.snake, x.detach()), x, 3)[3].isnan().all()


@pytest.mark.parametrize("function", [nonlin.snake.with_params(alpha=0.37), nonlin.xielu])
def test_plain_operations_keep_their_digits_with_the_parameters_folded_in(function):
    x = torch.linspace(-2.5, 40, 999)
    assert_close(traced(function, x)(x), function(x), rtol=2e-6, atol=0)


def test_an_export_without_gradients_is_smaller():
    x = torch.randn(5)
    with torch.no_grad():
        lean = exported(nonlin.snake, x)
    assert_close(lean(x), nonlin.snake(x))
    assert 2 * len(lean.graph.nodes) < len(exported(nonlin.snake, x).graph.nodes)


@pytest.mark.parametrize("name", ["mish", "elu", "gelu", "thresholded_relu"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_onnx_runtime_runs_what_the_older_exporter_writes(name, dtype):
    import onnxruntime

    x, function, file = torch.tensor(TIES, dtype=dtype), nonlin.get(name), io.BytesIO()
    torch.onnx.export(Calling(function), (0 * x,), file, input_names=["x"], dynamo=False)
    (y,) = onnxruntime.InferenceSession(file.getvalue()).run(None, {"x": x.numpy()})
    assert_close(torch.from_numpy(y), function(x))


def test_the_older_exporter_refuses_an_opset_that_cannot_compare_floats():
    import onnxruntime

    x, module, file = torch.tensor(TIES), Calling(nonlin.squash), io.BytesIO()
    export = partial(torch.onnx.export, module, (x,), file, input_names=["x"], dynamo=False)
    for opset in (9, 10):
        with pytest.raises(ValueError, match=f"opset {opset} is too old"):
            export(opset_version=opset)
    export(opset_version=11)
    (y,) = onnxruntime.InferenceSession(file.getvalue()).run(None, {"x": x.numpy()})
    assert_close(torch.from_numpy(y), nonlin.squash(x))
