"""Linear layers and Sequentials of an accelerated model."""

import collections
import copy
import dataclasses
import gc
import io
import itertools
import pickle
import random
import weakref
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import nonlin
import nonlin.torch as nt
from nonlin.torch.acceleration.interception import is_intercepted

from .references import calls_made

pytestmark = [
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::UserWarning"),
    pytest.mark.usefixtures("any_size"),
]


def block():
    parts = {"fc1": nn.Linear(6, 24), "act": nn.GELU(), "drop": nn.Dropout(0.5), "skip": nn.Identity()}
    return nn.Sequential(collections.OrderedDict(**parts, fc2=nn.Linear(24, 6))).double().eval()


def pair(model, **options):
    return nt.accelerate(copy.deepcopy(model), **options), model


def draw(*shape):
    return torch.randn(*shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


def outcome(model, x, needs_gradient=False):
    """The output and all gradients, and the input afterwards."""
    torch.manual_seed(0)
    leaf = x.clone().requires_grad_(needs_gradient)
    y = model(given := leaf * 1)
    wanted = [a for a in (leaf, *model.parameters()) if a.requires_grad]
    with torch.no_grad():
        inferred = model(x.clone())
    return y, given, inferred, torch.autograd.grad(y.square().sum(), wanted, materialize_grads=True)


def assert_same(fast, model, x=None):
    x = draw(2, 5, 6) if x is None else x
    for needs_gradient in False, True:
        assert_close(outcome(fast, x, needs_gradient), outcome(model, x, needs_gradient))


def doubled(self, x):
    return 2 * F.linear(x, self.weight, self.bias)


CHANGES = {
    "another activation": lambda m: setattr(m, "act", nn.Tanh()),
    "an activation's setting": lambda m: setattr(m.act, "approximate", "tanh"),
    "another linear": lambda m: setattr(m, "fc1", nn.Linear(6, 24).double()),
    "no longer the identity": lambda m: setattr(m, "skip", nn.LayerNorm(24).double()),
    "dropout alone trains": lambda m: m.drop.train(),
    "another weight": lambda m: setattr(m.fc1, "weight", nn.Parameter(draw(6, 24).T)),
    "a tied weight": lambda m: setattr(m.fc1, "weight", nn.Parameter(m.fc2.weight.T)),
    "a weight among the attributes": lambda m: vars(m.fc1).update(weight=draw(24, 6)),
    "a bias among the attributes": lambda m: vars(m.fc2).update(bias=None),
    "a compiled child": lambda m: setattr(m.act, "_compiled_call_impl", torch.sin),
    "no bias": lambda m: setattr(m.fc2, "bias", None),
    "a bias that broadcasts": lambda m: setattr(m.fc2, "bias", nn.Parameter(draw(1))),
    "through data": lambda m: m.fc1.weight.data.mul_(3),
    "frozen": lambda m: m.fc1.requires_grad_(False),
    "a forward hook": lambda m: m.fc1.register_forward_hook(lambda module, x, y: y + 1),
    "a hook on the activation": lambda m: m.act.register_forward_pre_hook(lambda module, x: -x[0]),
    "a hook on dropout": lambda m: m.drop.register_forward_hook(lambda module, x, y: 2 * y),
    "a backward hook": lambda m: m.fc2.register_full_backward_hook(lambda module, g, _: (2 * g[0],)),
    "a hook on the block": lambda m: m.register_forward_hook(lambda module, x, y: y + 1),
    "a child's forward": lambda m: setattr(m.fc2, "forward", partial(doubled, m.fc2)),
    "a child's class": lambda m: setattr(
        m.fc2, "__class__", type("Doubled", (nn.Linear,), {"forward": doubled})
    ),
    "its forward": lambda m: setattr(m, "forward", nn.LayerNorm(6).double().forward),
    "parametrised": lambda m: parametrizations.weight_norm(m.fc1),
    "spectral norm, the old way": lambda m: nn.utils.spectral_norm(m.fc1),
    "pruned": lambda m: prune.l1_unstructured(m.fc2, "weight", 0.5),
}


@pytest.mark.parametrize("name", CHANGES)
def test_later_changes_are_followed(name):
    fast, model = pair(block())
    assert calls_made(fast, draw(5, 6)) == [2]
    for own in fast, model:
        torch.manual_seed(1)
        CHANGES[name](own)
    assert_same(fast, model)


def test_a_hook_that_is_removed_lets_the_block_be_fused_again():
    fast = nt.accelerate(block())
    with fast.act.register_forward_hook(lambda module, x, y: setattr(module, "seen", y)):
        assert calls_made(fast, draw(5, 6)) == [1, 1]
    assert calls_made(fast, draw(5, 6)) == [2]


def mlp(*widths, act=nn.GELU):
    return nn.Sequential(*(m for a, b in itertools.pairwise(widths) for m in (nn.Linear(a, b), act())))[:-1]


def test_a_gradient_goes_through_a_sparse_weight():
    fast, model = pair(nn.Linear(6, 9).double().requires_grad_(False))
    fast.weight = model.weight = nn.Parameter(model.weight.to_sparse_csr(), requires_grad=False)
    assert_close(outcome(fast, draw(5, 6), True), outcome(model, draw(5, 6), True))


def test_a_sequential_that_grows_and_shrinks():
    fast, model = pair(mlp(6, 9, 6).double())
    assert calls_made(fast, draw(6)) == [2]
    for own in fast, model:
        own.insert(1, nn.Tanh())
    assert_same(fast, model)
    del fast[-1], model[-1]
    assert_same(fast, model)


def test_any_input_gets_the_originals_result_or_error():
    def result(model, x):
        try:
            y = model(x)
            return y.to_dense() if not y.is_nested else y.unbind()
        except Exception as error:
            return type(error), str(error)

    fast, model = pair(mlp(6, 9, 3))
    x = torch.randn(4, 6)
    for odd in (
        x[:0],
        x[0],
        x[0, 0],
        x[:, :5],
        x.double(),
        x.int(),
        x.to_sparse(),
        x.to("meta"),
        x.expand(3, 4, 6),
        None,
    ):
        for autocast in False, True:
            with torch.autocast("cpu", enabled=autocast):
                ours, theirs = result(fast, odd), result(model, odd)
            assert ours == theirs if isinstance(theirs, tuple) else assert_close(ours, theirs) is None


def kept_bytes(model, x):
    """What backward keeps, other than the weights. A last operation stands for the next layer."""
    nodes, kept = [model(x).square().grad_fn], []
    for node in nodes:
        nodes += [before for before, _ in node.next_functions if before and before not in nodes]
        kept += [getattr(node, name) for name in dir(node) if name.startswith("_saved_")]
        kept += [*getattr(node, "saved_tensors", ()), *getattr(node, "held", ())]
    storages = [a.untyped_storage() for a in kept if isinstance(a, torch.Tensor)]
    weights = {a.data_ptr() for a in model.parameters()}
    return sum({s.data_ptr(): s.nbytes() for s in storages if s.data_ptr() not in weights}.values())


@pytest.mark.parametrize("hidden", [32, 4096])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("act", [nn.GELU, nn.ReLU, nn.Tanh, partial(nn.ELU, inplace=True)])
@pytest.mark.parametrize("frozen", [(), (0,), (0, 2)])
def test_training_never_keeps_more_than_pytorch_does(hidden, dtype, act, frozen):
    model = mlp(48, hidden, 48, act=act).append(act()).to(dtype)
    for index in frozen:
        model[index].requires_grad_(False)
    x = torch.randn(64, 48, dtype=dtype, requires_grad=bool(frozen))
    assert 0 < kept_bytes(pair(model)[0], x) <= kept_bytes(model, x)


def test_a_fused_sequential_keeps_one_tensor_for_each_hidden_layer():
    assert kept_bytes(pair(mlp(64, 2048, 64))[0], torch.randn(100, 64)) == 100 * 4 * (2 * 64 + 2048)


def test_a_sequential_whose_input_needs_a_gradient_is_not_fused():
    fast, x = pair(mlp(6, 9, 3).double())[0], draw(5, 3).requires_grad_()
    assert calls_made(fast, torch.cat([x, x], 1)) == [1, 1, 0]
    assert calls_made(fast, draw(5, 6)) == calls_made(torch.no_grad()(fast), torch.cat([x, x], 1)) == [2]


@pytest.mark.parametrize("make", [partial(nn.Linear, 6, 6), partial(mlp, 6, 6, 6), nn.Mish])
@pytest.mark.parametrize("watch", ["hook", "mode"])
def test_both_runs_of_a_checkpoint_take_one_route(make, watch):
    def gradients(model):
        x = draw(6, 6).requires_grad_()
        with model.register_forward_hook(lambda *_: None) if watch == "hook" else torch.device("cpu"):
            y = checkpoint(model, x, use_reentrant=False)
        return torch.autograd.grad(y.square().sum(), [x, *model.parameters()])

    assert_close(*map(gradients, pair(make().double())))


@pytest.mark.parametrize("widths", [(6, 9), (6, 9, 3), (6, 30_000, 3)])
def test_backward_depends_on_no_more_than_pytorchs_does(widths):
    def gradients(model, **options):
        y = model(draw(5, 6))
        with torch.no_grad():
            for changed in model[0].weight, model[0].bias, model[-1].bias:
                changed += 1
        return torch.autograd.grad(y.square().sum(), list(model.parameters()), **options)

    fast, model = pair(mlp(*widths).double())
    assert calls_made(fast, draw(5, 6)) == [len(widths) - 1]
    assert_close(gradients(fast), gradients(model))
    if len(widths) > 2:  # The forward pass would have to run again, from the biases as they were.
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            gradients(fast, create_graph=True)


def test_in_inference_the_hidden_tensor_never_exists_whole(monkeypatch):
    from nonlin.adapters.torch import internals
    from nonlin.backends.launches import LAUNCHES

    shapes, allocate = [], internals.empty_on_cpu
    monkeypatch.setattr(
        internals, "empty_on_cpu", lambda shape, *rest: shapes.append(shape) or allocate(shape, *rest)
    )
    LAUNCHES.clear()
    fast, model = pair(mlp(100, 4096, 100))
    with torch.no_grad():
        assert_close(fast(x := torch.randn(3, 1000, 100)), model(x))
    LAUNCHES.clear()
    assert 0 < max(shape[0] for shape in shapes if shape[-1] == 4096) <= 1100


@pytest.mark.parametrize(
    "run",
    [
        lambda m, x: torch.autograd.grad(
            torch.autograd.grad(m(x).sum(), x, create_graph=True)[0].square().sum(), m[0].weight
        ),
        lambda m, x: torch.func.jacfwd(m)(x),
        lambda m, x: torch.func.functional_call(m, {k: 2 * v for k, v in m.state_dict().items()}, (x,)),
        lambda m, x: torch.autograd.grad(checkpoint(m, x, use_reentrant=False).sum(), [x, *m.parameters()]),
        lambda m, x: (checkpoint(m, x, use_reentrant=True).sum().backward(), m[0].weight.grad),
        lambda m, x: torch.inference_mode()(m)(x),
        lambda m, x: m.float()(x.float()),
        lambda m, x: torch.jit.script(m)(x),
        lambda m, x: torch.ao.quantization.quantize_dynamic(m.float(), {nn.Linear})(x.detach().float()),
    ],
)
def test_other_tools_get_the_same(run):
    assert_close(*(run(m, draw(4, 6).requires_grad_()) for m in pair(mlp(6, 9, 9, 3).double())))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_is_fused_and_uses_its_own_weights(duplicate):
    fast, x = nt.accelerate(block()), draw(5, 6)
    before, twin = fast(x), duplicate(fast)
    nn.init.zeros_(twin.fc2.weight)
    assert calls_made(twin, x) == [2]
    assert_close((fast(x), twin(x)), (before, twin.fc2.bias.expand(5, 6)))


def test_a_deleted_block_is_freed_at_once():
    fast = nt.accelerate(block())
    fast(draw(5, 6))
    gc.disable()
    try:
        references = [weakref.ref(a) for a in (*fast.modules(), *fast.parameters())]
        del fast
        assert not any(reference() is not None for reference in references)
    finally:
        gc.enable()


def test_a_replaced_module_is_freed_at_once():
    fast = nt.accelerate(block())
    fast(draw(5, 6))
    gc.disable()
    try:
        references = [weakref.ref(a) for a in (fast.fc1, fast.fc1.weight, fast.act, fast.fc2.weight)]
        fast.fc1, fast.act, fast.fc2.weight = nn.Linear(6, 24), nn.Tanh(), nn.Parameter(draw(6, 24))
        assert not any(reference() is not None for reference in references)
    finally:
        gc.enable()


def test_restore_leaves_no_trace():
    def saved(model):
        torch.save(model, file := io.BytesIO())
        return file.getvalue()

    model = nn.Sequential(block().float(), nn.Linear(6, 6), nn.Mish())
    before = [dict(vars(module)) for module in model.modules()], saved(model)
    nt.accelerate(nt.accelerate(model))(torch.randn(6))
    assert nt.restore(model) is model
    assert before == ([vars(module) for module in model.modules()], saved(model))
    assert calls_made(model, torch.randn(6)) == []


def test_restore_keeps_a_replacement():
    model, x = nt.accelerate(nt.replace(block(), "gelu", "mish")), draw(6)
    assert_close(nt.restore(model)(x), model.fc2(nonlin.mish(model.fc1(x))))


def test_a_report_groups_by_kind(capsys):
    model = nn.ModuleList([block(), block(), nn.ReLU(), nn.Linear(6, 6), nn.TransformerEncoderLayer(6, 1, 8)])
    assert not any(row.changed for row in nt.report(model).rows)
    capsys.readouterr()
    found = nt.report(nt.accelerate(model))
    assert found.speedup is None and found.largest_difference is None
    assert [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()] == [
        "changed 2 GELU fused in its Sequential",
        "changed 2 Identity fused in its Sequential",
        "changed 3 Linear",
        "changed 4 Linear fused in its Sequential",
        "changed 2 Sequential runs its layers as one network",
        "left 1 NonDynamicallyQuantizableLinear it is a subclass, which may compute something else",
        "left 1 ReLU it would be no faster",
        "left 1 relu it is a function, and not a module",
    ]


def test_a_report_measures_and_changes_nothing(monkeypatch):
    monkeypatch.setattr("nonlin.torch.acceleration.reporting._SECONDS", 0)
    model = nn.Sequential(nn.ELU(inplace=True), mlp(6, 90, 6), nn.BatchNorm1d(6), nn.Dropout())
    x = torch.randn(50, 6)
    before = copy.deepcopy((model.state_dict(), x, torch.get_rng_state()))
    found = nt.report(nt.accelerate(model), x)
    assert found.speedup > 0 and 0 < found.largest_difference < 1e-4
    assert_close((model.state_dict(), x, torch.get_rng_state()), before, rtol=0, atol=0)
    assert model.training and calls_made(model, x) == [2, 0]


@dataclasses.dataclass(slots=True)
class Output:
    y: object


class Marked(nn.Linear):
    """Its output is larger by 0.5 if its child is accelerated, and goes through `finish`."""

    def __init__(self, finish):
        super().__init__(2, 2)
        self.child, self.finish = nn.Linear(2, 2), finish

    def forward(self, given):
        return self.finish(given.y + 0.5 * is_intercepted(self.child))


@pytest.mark.parametrize(
    ("finish", "difference"),
    [
        (Output, 0.5),
        (lambda y: torch.distributions.Normal(y, 1), 0.5),
        (lambda y: {"name": "a", "y": y.numpy()}, 0.5),
        (torch.Tensor.tolist, 0.5),
        (torch.Tensor.to_sparse, 0.5),
        (torch.Tensor.bfloat16, 0.5),
        (lambda y: y * 1j, 0.5),
        (lambda y: torch.quantize_per_tensor(y, 0.5, 0, torch.qint8), 0.5),
        (lambda y: torch.nested.as_nested_tensor([y, y[:1]]), 0.5),
        (lambda y: (y / 0, y * torch.nan, y[:0]), 0),
        (lambda y: (y - 1.2).sqrt(), torch.inf),
        (lambda y: [y] * int(2 * y[0]), torch.inf),
        (lambda y: "no numbers", None),
    ],
)
def test_a_report_compares_any_outputs(finish, difference, monkeypatch):
    monkeypatch.setattr("nonlin.torch.acceleration.reporting._SECONDS", 0)
    given = Output(torch.ones(2, requires_grad=True) * 1)
    assert nt.report(nt.accelerate(Marked(finish)), given).largest_difference == difference


def test_a_report_leaves_the_weights_that_a_call_writes_to(monkeypatch):
    monkeypatch.setattr("nonlin.torch.acceleration.reporting._SECONDS", 0)
    model = nn.Sequential(nn.Embedding(4, 6, max_norm=0.1), nn.LazyLinear(3))
    before = model[0].weight.clone()
    assert nt.report(nt.accelerate(model), torch.arange(4)).largest_difference == 0
    assert torch.equal(model[0].weight, before) and model[1].has_uninitialized_params()


class Restless(nn.Linear):
    def forward(self, x):
        self.weight.data += random.random() + np.random.rand()
        return self.child(super().forward(x))


def test_a_report_changes_no_parameter_and_always_times_both_ways(monkeypatch):
    monkeypatch.setattr("nonlin.torch.acceleration.reporting._SECONDS", 0)
    model, x = Restless(6, 6), torch.randn(50, 6)
    model.child = mlp(6, 90, 6)
    before = copy.deepcopy(model.state_dict()), random.getstate(), np.random.get_state()[1].tolist()
    assert 0 < nt.report(model, x).largest_difference < 1e-4  # Only nonlin rounds differently.
    assert_close(model.state_dict(), before[0], rtol=0, atol=0)
    assert (random.getstate(), np.random.get_state()[1].tolist()) == before[1:]
    assert not any(map(is_intercepted, model.modules()))
