"""torch.func, torch.compile, export, fx and jit.trace."""

import copy
import io
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import func, nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import nonlin

from .references import NATIVE, leaf, with_gradients

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


@nonlin.activation
def tanh_exp(x, scale=1.0):
    return x * np.tanh(np.exp(scale * x))


class Network(nn.Module):
    """One of each kind of call."""

    def __init__(self):
        super().__init__()
        nt = nonlin.torch
        self.layers = nn.Sequential(
            nn.Linear(6, 8),
            nt.Mish(),
            nt.PReLU(8),
            nt.Module(tanh_exp, learn=["scale"], scale=0.5),
            nt.ELU(0.7, inplace=True),
            nt.GELU(),
            nt.Softplus(2),
            nt.GLU(),
        )

    def forward(self, x):
        x = self.layers(x)
        x = nonlin.silu.gated(x, nonlin.leaky_relu.with_params(negative_slope=0.2)(x - 0.3))
        return nonlin.softmax(x) + nonlin.log_softmax(x, axis=0) + nonlin.logsumexp(x)[:, None]


def outputs_and_gradients(run, model, x):
    return with_gradients(lambda x, *_: run(x), x, *model.parameters())


@pytest.mark.parametrize("name", ["mish", "relu", "softmax", "log_softmax", "logsumexp", "glu"])
def test_second_derivatives_by_every_route(name):
    x = torch.randn(2, 4, dtype=torch.float64)
    expected = func.jacrev(func.jacrev(NATIVE[name]))(x)
    for outer in func.jacfwd, func.jacrev:
        for inner in func.jacfwd, func.jacrev:
            assert_close(outer(inner(nonlin.get(name)))(x), expected)


@pytest.mark.parametrize("in_dims", [(0, None), (None, 0), (1, 1)])
def test_vmap_of_gradients(in_dims):
    x, beta = torch.randn(3, 3, 3), torch.randn(3, 3)

    def batched(function):
        return func.vmap(func.grad(lambda x, b: function(x, b).sin().sum(), (0, 1)), in_dims)(x, beta)

    assert_close(batched(lambda x, b: nonlin.swish(x, beta=b)), batched(lambda x, b: x * (b * x).sigmoid()))


def test_jvp_keeps_the_dtype_beside_a_wider_parameter():
    x, beta = torch.randn(4, dtype=torch.bfloat16), torch.ones(4)
    _, change = func.jvp(lambda b: nonlin.swish(x, beta=b), (beta,), (beta,))
    assert_close(change, (x.float() ** 2 * x.float().sigmoid() * (-x.float()).sigmoid()).bfloat16())


@pytest.mark.parametrize(
    "capture",
    [
        lambda model, x: torch.fx.symbolic_trace(model),
        lambda model, x: torch.jit.trace(model, x),
        lambda model, x: torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager"),
    ],
    ids=["fx", "jit", "compile"],
)
def test_captured_models_give_the_same_values_and_gradients(capture):
    model, x = Network().double(), leaf(5, 6)
    captured = capture(model, torch.randn(3, 6, dtype=torch.float64))
    assert_close(outputs_and_gradients(captured, model, x), outputs_and_gradients(model, model, x))


def test_functionalize():
    x = leaf(5)
    assert_close(with_gradients(func.functionalize(nonlin.mish), x), with_gradients(F.mish, x))


@pytest.mark.parametrize("pre_dispatch", [False, True])
def test_a_tracer_of_real_tensors_records_no_constant(pre_dispatch):
    graph, x = make_fx(lambda x: nonlin.mish(x), pre_dispatch=pre_dispatch)(torch.zeros(4)), torch.randn(4)
    assert_close(graph(x), F.mish(x))


def test_compile_tells_apart_formulas_of_one_name():
    compiled = torch.compile(lambda f, x: f(x), fullgraph=True, backend="aot_eager")
    for factor in 2, 3:
        function = nonlin.activation(lambda x: x * factor, name="scaled")  # noqa: B023
        assert compiled(function, torch.ones(1)).item() == factor


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", ["gelu", "softmax", "relu"])
def test_compile_calls_the_kernel_for_a_costly_function_of_a_large_tensor(name, dynamic):
    from functorch.compile import make_boxed_func
    from torch._dynamo.backends.common import aot_autograd

    function, graphs = nonlin.get(name), []
    backend = aot_autograd(fw_compiler=lambda graph, _: graphs.append(graph.code) or make_boxed_func(graph))
    torch.compiler.reset()
    compiled = torch.compile(lambda x: function(x) * 2, fullgraph=True, backend=backend, dynamic=dynamic)
    for x in leaf(40, 500), leaf(500, 40).detach().T.requires_grad_():
        assert_close(with_gradients(compiled, x), with_gradients(lambda x: function(x) * 2, x))
    # Softmax's gradient follows from its output by plain arithmetic.
    forward_and_backward = {"gelu": [True, True], "softmax": [True, False], "relu": [False, False]}
    assert ["nonlin.kernel" in code for code in graphs[:2]] == forward_and_backward[name]


@pytest.mark.slow
def test_inductor_on_the_very_first_call():
    script = """if True:
        import torch, nonlin
        x = torch.randn(4, 9, requires_grad=True)
        y = torch.compile(lambda x: nonlin.softmax(nonlin.mish(x)), fullgraph=True)(x)
        expected = torch.nn.functional.mish(x).softmax(-1)
        torch.testing.assert_close(y, expected)
        torch.testing.assert_close(*(torch.autograd.grad(v[:, 0].sum(), x) for v in (y, expected)))
    """
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("strict", [False, True])
def test_an_export_holds_standard_operations_only(strict):
    model, x = Network(), torch.randn(7, 6)
    dynamic = ({0: torch.export.Dim("batch")},)
    program = torch.export.export(model, (torch.randn(3, 6),), dynamic_shapes=dynamic, strict=strict)
    calls = [node.target for node in program.graph.nodes if node.op == "call_function"]
    assert calls and not [target for target in calls if "nonlin" in f"{target} {target.__module__}"]
    torch.export.save(program, file := io.BytesIO())
    file.seek(0)
    assert_close(torch.export.load(file).module()(x), model(x))


def run_in_onnx(model, example, x, **options):
    import onnxruntime

    torch.onnx.export(model.eval(), (example,), file := io.BytesIO(), input_names=["x"], **options)
    return torch.from_numpy(onnxruntime.InferenceSession(file.getvalue()).run(None, {"x": x.numpy()})[0])


@pytest.mark.parametrize("dynamo", [True, False])
def test_onnx_on_other_inputs(dynamo):
    model, x = Network(), 3 * torch.randn(7, 6)
    sizes = {"dynamic_shapes": ({0: "batch"},)} if dynamo else {"dynamic_axes": {"x": {0: "batch"}}}
    assert_close(run_in_onnx(model, torch.zeros(3, 6), x, dynamo=dynamo, **sizes), model(x))


@pytest.mark.parametrize("formula", [np.expm1, lambda x: np.log1p(np.exp(x))])
def test_onnx_keeps_small_results_digits(formula):
    model, x = nonlin.torch.Module(nonlin.activation(formula)), -torch.logspace(-7, 1.5, 50)
    assert_close(run_in_onnx(model, 0 * x, x, dynamo=True), model(x), rtol=2e-6, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("dynamo", [True, False])
@pytest.mark.parametrize("name", sorted(set(nonlin.names()) - {"gumbel_softmax"}))
def test_every_function_in_onnx(name, dynamo):
    required = {"prelu": ["weight"], "threshold": ["threshold", "value"], "scaled_tanh": ["alpha", "beta"]}
    model = nonlin.torch.Module(name, **dict.fromkeys(required.get(name, ()), 0.5)).eval()
    x = 3 * torch.randn(3, 6)
    assert_close(run_in_onnx(model, torch.zeros(3, 6), x, dynamo=dynamo), model(x))


def test_an_fx_graph_copies_and_pickles():
    model, x = torch.fx.symbolic_trace(Network()), torch.randn(3, 6)
    torch.save(model, file := io.BytesIO())
    file.seek(0)
    for other in copy.deepcopy(model), torch.load(file, weights_only=False):
        assert_close(other(x), model(x))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: nonlin.step.with_params(threshold=x[1]).with_surrogate(nonlin.sigmoid)(x),
        lambda x: torch.from_numpy(nonlin.lisht(x.numpy())),
        lambda x: x * float(nonlin.softplus(0.5)),
    ],
)
def test_compile_runs_calls_without_tensors_outside_its_graph(function):
    x = torch.linspace(-1, 1, 5)
    assert_close(torch.compile(function, backend="eager")(x), function(x))


def test_gains_and_surrogates_break_no_graph():
    def function(x, surrogate, beta):
        spikes = nonlin.step.with_params(threshold=0.3).with_surrogate(surrogate.with_params(beta=beta))(x)
        others = nonlin.relu.with_surrogate(nonlin.tanh)(x) * tanh_exp.gain()
        return spikes * surrogate.gain(beta=beta) + others

    compiled, x = torch.compile(function, fullgraph=True, backend="aot_eager"), leaf(5)
    for settings in (nonlin.swish, 2.0), (nonlin.softplus, 2.0), (nonlin.softplus, 3.0):
        assert_close(*(with_gradients(lambda x: f(x, *settings), x) for f in (compiled, function)))  # noqa: B023
