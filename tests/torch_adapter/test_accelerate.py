"""An accelerated model runs nonlin's kernels, and does everything that the original did."""

import copy
import gc
import importlib.util
import io
import logging
import pickle
import re
import runpy
import weakref
from functools import cached_property, partial, wraps
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import nonlin
import nonlin.torch as nt
from nonlin.torch.recognition import _FOREIGN

from .references import calls_made, kernel_calls, leaf, with_gradients

pytestmark = [
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning"),
    pytest.mark.usefixtures("any_size"),
]


def both(model):
    return nt.accelerate(copy.deepcopy(model), more_memory=True), model


class Holder(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def mixed():
    encoder = nn.TransformerEncoderLayer(4, 2, 8, dropout=0.0, activation="gelu")
    layers = nn.Linear(4, 4), nn.Mish(), nn.PReLU(4), nn.SiLU(True), Holder(F.silu), encoder, nn.Softmax(1)
    return nn.Sequential(*layers).eval()


def test_modules_and_functions_stay_what_they_were(caplog):
    model, x = mixed().append(nn.ReLU()), torch.randn(3, 4)
    before = [(module, type(module)) for module in model.modules()], repr(model), list(model.state_dict())
    expected = model(x)
    with caplog.at_level(logging.INFO, "nonlin"):
        assert nt.accelerate(model, more_memory=True) is model
    assert kernel_calls(model, x) == 6
    assert_close(model(x), expected)
    assert before == ([(m, type(m)) for m in model.modules()], repr(model), list(model.state_dict()))
    assert model[5].activation is F.gelu
    assert caplog.messages == [
        "changed linear layers: 3, activations: 4, Sequentials: 1; left: 4 (report says why)"
    ]


def test_hooks_run_whenever_they_were_added():
    model, x, seen = nn.ELU(), leaf(3), []
    handles = [model.register_forward_hook(lambda module, inputs, y: 2 * y)]
    nt.accelerate(model)
    handles.append(model.register_full_backward_hook(lambda module, *_: seen.append(module)))
    assert_close(with_gradients(model, x), with_gradients(lambda x: 2 * F.elu(x), x))
    for handle in handles:
        handle.remove()
    with nn.modules.module.register_module_forward_hook(lambda module, *_: seen.append(module)):
        model(x)
    assert seen == [model, model] and kernel_calls(model, x) == 1


def test_later_changes_are_followed():
    model, x = nt.accelerate(nn.Sequential(nn.Softplus(), Holder(F.gelu))), torch.linspace(-3, 3, 7)
    model(x)
    model[0].beta, model[1].function = 2, torch.neg
    assert_close(model(x), -F.softplus(x, 2))
    model[0].threshold = 1
    assert_close(model(x), -F.softplus(x, 2, 1))
    model[0].threshold, model[0].beta = 20, torch.tensor(3.0)
    assert_close(model(x), -F.softplus(x, 3))
    model[0].beta = 1
    with mock.patch.object(model[0], "forward", torch.abs):
        assert_close(model(x), -x.abs())
    assert kernel_calls(model, x) == 1


class Doubled(nn.Mish):
    def forward(self, x):
        return 2 * super().forward(x)


def test_what_is_left_alone():
    patched = nn.Mish()
    patched.forward = torch.neg
    costly = [nn.Tanh(), nn.Sigmoid(), nn.Tanhshrink(), nn.SiLU(inplace=True)]
    never = [Doubled(), patched, nn.Softplus(threshold=5), nn.ReLU(), nn.Identity()]
    model, x = nn.Sequential(*costly, *never), leaf(5)
    expected = model(x)
    assert kernel_calls(nt.accelerate(model), x) == 0
    assert kernel_calls(model, x.detach()) == kernel_calls(torch.no_grad()(model), x) == 4
    assert kernel_calls(nt.accelerate(model, more_memory=True), x) == 4
    assert_close(model(x), expected)


class Variational(nn.Module):
    """Ordinary code that a tracer would misread."""

    def __init__(self):
        super().__init__()
        self.a, self.b, self.function = nn.Linear(4, 4), nn.Linear(4, 4), partial(F.gelu, approximate="tanh")
        self.child, self.kl = Holder(F.gelu), 0.0

    @cached_property
    def scale(self):
        return float(self.a.weight.detach().sum())

    def forward(self, x):
        assert self.child.function is F.gelu and self.function.keywords == {"approximate": "tanh"}
        self.kl, outs = x.pow(2).mean(), []
        outs += self.child(x)
        return self.b(self.function(self.a(x) * F.elu(self.a(x)))) * self.scale + self.kl + len(outs)


def test_a_users_forward_is_neither_read_nor_run():
    fast, model = both(Variational())
    assert fast.kl == 0 and "scale" not in vars(fast)
    state = Variational().state_dict()
    for own in fast, model:
        own.load_state_dict(state)
    for x in torch.randn(2, 3, 4):
        fast.kl = 0.0
        assert_close((fast(x), fast.kl), (model(x), model.kl))
    assert kernel_calls(fast, x) == 3


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_is_accelerated_and_follows_its_own_settings(duplicate):
    x, elu = torch.randn(5), nt.accelerate(nn.ELU())
    other = duplicate(elu)
    other.alpha = 0.5
    assert_close((other(x), elu(x)), (F.elu(x, 0.5), F.elu(x)))
    del elu
    assert kernel_calls(other, x) == 1


def from_attributes(module):
    made = type(module).__new__(type(module))
    vars(made).update(vars(module))
    return made


@pytest.mark.parametrize("keeps_original", [True, False])
@pytest.mark.parametrize("then", [lambda m: m, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
@pytest.mark.parametrize("duplicate", [copy.copy, from_attributes])
def test_a_module_made_from_anothers_attributes_runs_itself(duplicate, then, keeps_original):
    x, originals = torch.randn(5, 3), [nt.accelerate(m) for m in (nn.ELU(), nn.Linear(3, 3), mixed())]
    elu, linear, sequential = map(duplicate, originals)
    elu.alpha, linear._parameters = 0.5, {"weight": nn.Parameter(torch.eye(3)), "bias": None}
    sequential._modules = {"only": nn.Tanh()}
    if not keeps_original:
        originals.clear()
    for _ in range(2):
        assert_close([then(m)(x) for m in (elu, linear, sequential)], [F.elu(x, 0.5), x, x.tanh()])
    assert not originals or torch.equal(originals[0](x), nonlin.elu(x))


@pytest.mark.parametrize("before", [True, False])
@pytest.mark.parametrize(
    ("owner", "name"),
    [
        *(
            (kind, "forward")
            for kind in (nn.GELU, nn.Sequential, nn.Dropout, nn.Linear, nn.Identity, nn.Tanh)
        ),
        *((F, name) for name in ("linear", "gelu", "dropout", "silu")),
        (torch, "tanh"),
        (nn.Linear, "__call__"),
        (nn.Tanh, "_call_impl"),
    ],
)
def test_patched_code_is_called(owner, name, before):
    layers = nn.Linear(3, 4), nn.GELU(), nn.Dropout(), nn.Identity(), nn.Linear(4, 4), nn.Tanh(), nn.SiLU()
    model, x, original = nn.Sequential(*layers).eval(), torch.randn(5, 3), getattr(owner, name)
    fast = copy.deepcopy(model)
    if not before:
        assert calls_made(torch.no_grad()(nt.accelerate(fast)), x) == [2, 0]
    with (
        mock.patch.object(owner, name, wraps(original)(lambda *a, **k: original(*a, **k) + 1)),
        torch.no_grad(),
    ):
        assert_close((nt.accelerate(fast) if before else fast)(x), model(x))
    assert_close(fast(x), model(x))


def test_what_a_function_of_pytorchs_calls_may_be_patched():
    model, x = nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 2)), torch.randn(5, 3)
    fast = nt.accelerate(copy.deepcopy(model))
    fast(x)
    with mock.patch.object(torch, "relu", torch.cos):
        assert_close(fast(x), model(x))


def test_a_foreign_module_that_holds_another_function():
    module, x = load("transformers.activations").GELUActivation(), torch.randn(5)
    assert kernel_calls(nt.accelerate(module), x) == 1
    module.act = F.relu
    assert_close(module(x), x.relu())


@pytest.mark.parametrize(
    "module", [nn.Softmax(-1), nn.Softmin(-1), nn.LogSoftmax(-1), nn.Softmax(0)], ids=repr
)
@pytest.mark.parametrize("width", [5, 40])
def test_rows_with_infinities_get_pytorchs_values_and_gradients(module, width):
    x = torch.randn(width, width)
    x[0], x[1], x[2, 0], x[3, 1], x[4, 2] = -torch.inf, torch.inf, -torch.inf, torch.inf, torch.nan
    x, fast = (x if module.dim else x.T.contiguous()).requires_grad_(), both(module)[0]
    assert kernel_calls(fast, x) == 1
    assert_close(with_gradients(fast, x), with_gradients(module, x), equal_nan=True)


@torch.no_grad()
def test_a_fused_softmax_of_a_row_that_is_all_masked():
    fast, model = both(nn.Sequential(nn.Linear(3, 4), nn.Softmax(-1)))
    fast[0].bias[:] = model[0].bias[:] = -torch.inf
    assert (
        calls_made(fast, x := torch.randn(9, 3)) == [1] and fast(x).isnan().all() and model(x).isnan().all()
    )


@pytest.mark.parametrize("module", [nn.Tanh(), nn.Sigmoid(), nn.Tanhshrink(), nn.LogSoftmax(0)], ids=repr)
def test_an_input_that_pytorch_does_not_keep_may_be_overwritten(module):
    def residual(activation, x):
        x = x * 1
        return x.add_(activation(x))

    x, (fast, _) = leaf(5), both(module)
    assert kernel_calls(fast, x) == 1
    assert_close(*(with_gradients(partial(residual, own), x) for own in (fast, module)))


def test_the_profiler_shows_each_call_that_is_taken():
    model = nt.accelerate(nn.Sequential(nn.Linear(3, 4), nn.GELU(), nn.Mish(), nn.Linear(4, 2)))
    with torch.profiler.profile() as profile:
        model(torch.randn(5, 3))
    names = {event.name for event in profile.events()}
    assert {"nonlin::layers", "nonlin::mish", "nonlin::linear"} <= names and "aten::linear" not in names


def test_a_parametrised_weight_and_its_copy():
    model, x = nt.accelerate(nn.PReLU()), -torch.ones(3)
    nn.utils.parametrize.register_parametrization(model, "weight", nn.Tanh())
    other = copy.deepcopy(model)
    nn.init.ones_(other.parametrizations.weight.original)
    assert_close((model(x), other(x)), ((x / 4).tanh(), x.tanh()))


def test_a_replica_uses_its_own_weights():
    model = nt.accelerate(nn.PReLU())
    replica = model._replicate_for_data_parallel()
    replica.weight = torch.tensor([0.5])
    assert replica(-torch.ones(1)).item() == -0.5


def test_a_deleted_model_is_freed_at_once():
    model = nt.accelerate(mixed())
    model(torch.randn(3, 4))
    gc.disable()
    try:
        references = [weakref.ref(module) for module in model.modules()]
        del model
        assert not any(reference() is not None for reference in references)
    finally:
        gc.enable()


def outcome(module, x):
    try:
        y = module(x.clone())
    except Exception as error:
        return type(error), str(error)
    dense = y.dequantize() if y.is_quantized else y.unbind()[0] if y.is_nested else y.to_dense()
    return type(y), y.dtype, y.layout, dense.stride(), pytest.approx(dense.flatten().tolist(), rel=2e-2)


class Tagged(torch.Tensor):
    pass


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "module",
    [
        *(nn.GELU(), nn.ELU(inplace=True), nn.Tanh(), nn.LogSigmoid(), nn.PReLU(4), nn.PReLU(3), nn.GLU(0)),
        *(nn.Softmax(), nn.Softmax(2), nn.LogSoftmax(-1), nn.Softmax2d(), Holder(torch.tanh)),
    ],
    ids=repr,
)
def test_any_tensor_gets_the_originals_result_or_error(module):
    x, (fast, _) = torch.randn(3, 4, 2, 2), both(module)
    for odd in (
        *(x, x.permute(0, 2, 3, 1), x.contiguous(memory_format=torch.channels_last), x[None], x[:0]),
        *(x[0, 0], x[0, 0, 0, 0], x.int(), x.double(), x.bfloat16(), x.cfloat(), x.as_subclass(Tagged)),
        *(x.to_sparse(), x.to_mkldnn(), torch.quantize_per_tensor(x, 0.1, 9, torch.quint8)),
        torch.nested.nested_tensor([x[0], x[1]]),
    ):
        for autocast in False, True:
            with torch.autocast("cpu", enabled=autocast):
                ours, theirs = outcome(fast, odd), outcome(module, odd)
            assert ours[:-1] == theirs[:-1] and getattr(ours[-1], "expected", ours[-1]) == theirs[-1]


def test_a_view_of_a_permuted_softmax():
    x = torch.randn(2, 5, 3, 3).permute(0, 2, 3, 1)
    fast, model = both(nn.Softmax(-1))
    assert_close(fast(x).view(-1, 5), model(x).view(-1, 5))
    assert kernel_calls(fast, x) == 1


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_eager_quantisation():
    from torch.ao import quantization as q

    def quantised(model):
        model.qconfig = q.default_qconfig
        prepared = q.prepare(model.eval())
        prepared(x)
        return q.convert(prepared)(x)

    x = torch.randn(9, 4)
    fast, model = both(nn.Sequential(q.QuantStub(), nn.Linear(4, 4), nn.GELU(), nn.ELU(), q.DeQuantStub()))
    assert_close(quantised(fast), quantised(model))


def torchscript_graph(module):
    """Without what depends on the order of compiling, or on the lines that were running."""
    return re.sub(r"___torch_mangle_\d+\.|#.*", "", str(module.inlined_graph))


def onnx_graph(model, x, dynamo):
    import onnx

    torch.onnx.export(model, (x,), file := io.BytesIO(), dynamo=dynamo, verbose=False)
    nodes = onnx.load_from_string(file.getvalue()).graph.node
    return [(node.op_type, list(node.input), list(node.attribute)) for node in nodes]


def compiled_graph(model, x):
    graphs = []
    torch.compiler.reset()
    torch.compile(model, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)(x)
    return [node.target for node in graphs[0].graph.nodes if node.op == "call_function"]


def exported_graph(model, x, strict):
    program = torch.export.export(model, (x,), strict=strict)
    stacks = [list(node.meta.get("nn_module_stack", {}).values()) for node in program.graph.nodes]
    return program.graph_module.code, str(program.graph_signature), stacks


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize(
    "graph",
    [
        lambda model, x: torchscript_graph(torch.jit.trace(model, x)),
        lambda model, x: torchscript_graph(torch.jit.script(model)),
        lambda model, x: torch.fx.symbolic_trace(model).code,
        partial(exported_graph, strict=False),
        partial(exported_graph, strict=True),
        partial(onnx_graph, dynamo=False),
        partial(onnx_graph, dynamo=True),
        compiled_graph,
    ],
    ids=["trace", "script", "fx", "export", "strict export", "onnx by trace", "onnx", "compile"],
)
def test_every_tool_records_the_originals_graph(graph):
    (fast, model), x = both(mixed()), torch.randn(3, 4)
    assert graph(fast, x) == graph(model, x)
    assert kernel_calls(fast, x) == 6


def test_compiling_and_exporting_with_hooks():
    (fast, model), x = both(mixed()), torch.randn(3, 4)
    for module in (*fast, *model):
        module.register_forward_hook(lambda module, inputs, y: y + 1)
    assert compiled_graph(fast, x) == compiled_graph(model, x)
    assert exported_graph(fast, x, True)[:2] == exported_graph(model, x, True)[:2]


def test_a_module_compiled_in_place_stays_compiled():
    x, model = torch.randn(3, 4), nt.accelerate(load("transformers.activations").SiLUActivation())
    model.compile(backend=lambda graph, _: lambda *inputs: [2 * y for y in graph(*inputs)])
    assert_close((nt.accelerate(model)(x), nt.restore(model)(x)), (2 * F.silu(x),) * 2)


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
        new = nt.accelerate(copy.deepcopy(old), more_memory=True)
        x = leaf(3, 7)
        assert kernel_calls(new, x) == 1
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
    assert kernel_calls(fast, x) == {"gpt2": 10, "distilbert": 14, "llama": 16, "mish": 2}[kind]
    assert_close(*(with_gradients(lambda *_, m=m: m(x)[0], *m.parameters()) for m in (fast, model)))
