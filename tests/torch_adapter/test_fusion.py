"""Linear layers and blocks of an accelerated model."""

import copy
import dataclasses
import gc
import io
import itertools
import pickle
import weakref
from functools import partial

import pytest
import torch
import torch.nn.functional as F
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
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

SCALE, SEEN = 2.0, []


class Nothing(nn.Module):
    def forward(self, x, collected=None):
        if collected:
            collected.append(x)


class Block(nn.Module):
    """Each test gives it a forward."""

    def __init__(self):
        super().__init__()
        self.fc1, self.up, self.fc2 = nn.Linear(6, 24), nn.Linear(6, 24, bias=False), nn.Linear(24, 6)
        self.act, self.drop, self.norm, self.skip = nn.GELU(), nn.Dropout(0.5), nn.LayerNorm(6), nn.Identity()
        self.gamma, self.function, self.flag, self.history = nn.Parameter(torch.randn(6)), F.silu, False, []
        self.nothing = Nothing()

    def plain(self, x):
        return self.fc2(self.act(self.fc1(x)))

    forward = plain


def block(forward):
    return type("Custom", (Block,), {"forward": forward})().double().eval()


def pair(model, **options):
    return nt.accelerate(copy.deepcopy(model), **options), model


def draw(*shape):
    return torch.randn(*shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


def outcome(model, x):
    """The output and all gradients, and the input afterwards."""
    torch.manual_seed(0)
    leaf = x.clone().requires_grad_()
    y = model(given := leaf * 1)
    wanted = [leaf, *(a for a in model.parameters() if a.requires_grad)]
    with torch.no_grad():
        inferred = model(x.clone())
    return y, given, inferred, torch.autograd.grad(y.square().sum(), wanted, materialize_grads=True)


def assert_same(fast, model, x=None):
    x = draw(2, 5, 6) if x is None else x
    assert_close(outcome(fast, x), outcome(model, x))


def residual_in_place(self, x):
    x += self.plain(self.norm(-x)) * self.gamma
    return x


def input_changed_between(self, x):
    hidden = self.fc1(x.clone())
    x.mul_(2)
    return self.fc2(self.act(hidden))


def hidden_used_twice(self, x):
    hidden = self.act(self.fc1(x))
    return self.fc2(hidden) + hidden[..., :6]


def sums_used_twice(self, x):
    sums = self.fc1(x)
    return self.fc2(self.act(sums) * sums)


def gate_first(self, x):
    gate, up = self.fc1(x), self.up(x)
    return self.fc2(torch.mul(up, self.act(gate)))


def no_gradient_inside(self, x):
    with torch.no_grad():
        hidden = self.act(self.fc1(x))
    return self.fc2(hidden)


def swallows_errors(self, x):
    try:
        scale = float(x.sum())
    except Exception:
        scale = 0
    return self.plain(x) * scale


def swallows_everything(self, x):
    try:
        scale = x.sum().item() if x.ndim else 1
    except:  # noqa: E722
        scale = 0
    return self.plain(x) * scale


def branches_on_a_result(self, x):
    extra = self.nothing(x)
    return self.plain(x) if extra is None else -self.plain(x)


def matches_a_shape(self, x):
    match x.shape:
        case [*_, 6]:
            return self.plain(x)
    return -self.plain(x)


def counts_from_a_size(self, x):
    more = size = x.shape[-1]
    more += 1
    return self.plain(x) * more / size


def lends_a_list(self, x):
    terms = [self.plain(x)]
    self.nothing(x, terms)
    return torch.stack(terms).sum(0)


def or_else(first, second):
    return second if first is None else first


# Each forward, with the layers in each call that reaches nonlin. 0 is an activation alone.
FORWARDS = {
    "plain": (Block.plain, [2]),
    "like timm's": (lambda s, x: s.drop(s.fc2(s.skip(s.drop(s.act(s.fc1(x)))))), [2]),
    "gated": (lambda s, x: s.fc2(s.act(s.fc1(x)) * s.up(x)), [2]),
    "gated, up first": (lambda s, x: s.fc2(s.up(x) * s.act(s.fc1(x))), [2]),
    "gated, gate first": (gate_first, [2]),
    "functional": (lambda s, x: s.fc2(F.dropout(F.gelu(s.fc1(x), approximate="tanh"), 0.3, s.training)), [2]),
    "held function": (lambda s, x: s.fc2(s.function(s.fc1(x))), [2]),
    "residual in place": (residual_in_place, [2]),
    "a global": (lambda s, x: s.plain(x) * SCALE, [2]),
    "twice": (lambda s, x: s.plain(s.plain(x)), [4]),
    "a sum, not a product": (lambda s, x: s.fc2(s.act(s.fc1(x)) + s.up(x)), [1, 1, 1]),
    "two inputs to the gate": (lambda s, x: s.fc2(s.act(s.fc1(x)) * s.up(-x)), [1, 1, 1]),
    "scaled between": (lambda s, x: s.fc2(s.act(2 * s.fc1(x))), [1, 1, 0]),
    "hidden used twice": (hidden_used_twice, [1, 1]),
    "sums used twice": (sums_used_twice, [1, 1, 0]),
    "input changed between": (input_changed_between, [1, 1, 0]),
    "branch on data": (lambda s, x: s.plain(x) if x.sum() > 0 else -s.plain(x), [1, 1, 0]),
    "branch on a shape": (lambda s, x: s.plain(x) if x.ndim == 2 else -s.plain(x), [1, 1, 0]),
    "branch on grad mode": (lambda s, x: s.plain(x) if torch.is_grad_enabled() else -s.plain(x), [1, 1, 0]),
    "branch on a type": (lambda s, x: s.plain(x) if isinstance(x, torch.Tensor) else x, [1, 1, 0]),
    "random": (lambda s, x: s.plain(x) * torch.rand(6), [1, 1, 0]),
    "no gradient inside": (no_gradient_inside, [1, 1, 0]),
    "swallows errors": (swallows_errors, [1, 1, 0]),
    "swallows everything": (swallows_everything, [1, 1, 0]),
    "an attribute is None": (lambda s, x: x if s.gamma is None else s.plain(x), [2]),
    "an argument is None": (lambda s, x, mask=None: s.plain(x) if mask is None else x, [2]),
    "a result is None": (branches_on_a_result, [1, 1, 0]),
    "a helper's argument is None": (lambda s, x: s.plain(or_else(s.nothing(x), x)), [1, 1, 0]),
    "a tensor's attribute is None": (lambda s, x: s.plain(x) if s.gamma.grad is None else x, [1, 1, 0]),
    "is a function": (lambda s, x: s.plain(x) if s.function is F.silu else -s.plain(x), [1, 1, 0]),
    "a class's name": (lambda s, x: s.plain(x) * (s.act.__class__.__name__ == "GELU"), [1, 1, 0]),
    "matches a shape": (matches_a_shape, [1, 1, 0]),
    "a negative base": (lambda s, x: s.plain(x) * (-2) ** x.shape[-1], [2]),
    "counts from a size": (counts_from_a_size, [2]),
    "lends a list": (lends_a_list, [1, 1, 0]),
}


@pytest.mark.parametrize("name", FORWARDS)
def test_a_block_is_known_by_what_it_does(name):
    forward, calls = FORWARDS[name]
    fast, model = pair(block(forward))
    assert calls_made(fast, draw(5, 6)) == calls
    assert_same(fast, model)
    assert_same(fast.train(), model.train())


def stores(self, x):
    self.last = self.act(self.fc1(x))
    return self.fc2(self.last)


def counts(self, x):
    global SCALE
    SCALE = 3.0
    return self.plain(x)


def test_a_forward_with_side_effects_has_them_once_for_each_call_and_never_earlier(monkeypatch):
    monkeypatch.setitem(globals(), "SCALE", 2.0)
    storing, counting = nt.accelerate(block(stores)), nt.accelerate(block(counts))
    own = nt.accelerate(block(lambda s, x: s.history.append(1) or s.plain(x)))
    shared = nt.accelerate(block(lambda s, x: SEEN.append(1) or s.plain(x)))
    assert not (hasattr(storing, "last") or own.history or SEEN) and SCALE == 2
    for model in (storing, counting, own, shared) * 2:
        model(draw(6))
    assert storing.last.shape == (24,) and own.history == SEEN == [1, 1] and SCALE == 3


def doubled(self, x):
    return 2 * F.linear(x, self.weight, self.bias)


def flagged(self, x):
    return self.fc2(self.skip(self.drop(self.act(self.fc1(x))))) * (SCALE if self.flag else self.gamma)


CHANGES = {
    "an attribute": lambda m: setattr(m, "flag", True),
    "another activation": lambda m: setattr(m, "act", nn.Tanh()),
    "an activation's setting": lambda m: setattr(m.act, "approximate", "tanh"),
    "another linear": lambda m: setattr(m, "fc1", nn.Linear(6, 24).double()),
    "no longer the identity": lambda m: setattr(m, "skip", nn.LayerNorm(24).double()),
    "dropout alone trains": lambda m: m.drop.train(),
    "another parameter": lambda m: setattr(m, "gamma", nn.Parameter(draw(6))),
    "another weight": lambda m: setattr(m.fc1, "weight", nn.Parameter(draw(6, 24).T)),
    "a tied weight": lambda m: setattr(m.fc1, "weight", m.up.weight),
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
    "its forward": lambda m: setattr(m, "forward", m.norm),
    "parametrised": lambda m: parametrizations.weight_norm(m.fc1),
    "spectral norm, the old way": lambda m: nn.utils.spectral_norm(m.fc1),
    "pruned": lambda m: prune.l1_unstructured(m.fc2, "weight", 0.5),
}


@pytest.mark.parametrize("name", CHANGES)
def test_later_changes_are_followed(name):
    fast, model = pair(block(flagged))
    assert calls_made(fast, draw(5, 6)) == [2]
    for own in fast, model:
        torch.manual_seed(1)
        CHANGES[name](own)
    assert_same(fast, model)


def test_changes_to_globals_and_classes_are_followed(monkeypatch):
    fast, model = pair(block(lambda s, x: s.plain(x) * SCALE))
    fast(draw(6))
    monkeypatch.setitem(globals(), "SCALE", 5.0)
    assert_same(fast, model)
    monkeypatch.setattr(nn.Linear, "forward", doubled)
    assert_same(fast, model)


def test_a_hook_that_is_removed_lets_the_block_be_fused_again():
    fast = nt.accelerate(block(Block.plain))
    with fast.act.register_forward_hook(lambda module, x, y: setattr(module, "seen", y)):
        assert calls_made(fast, draw(5, 6)) == [1, 1]
    assert calls_made(fast, draw(5, 6)) == [2]


MAKERS = [
    *[partial(nn.Linear, 6, 6)] * 4,
    partial(nn.Linear, 6, 6, bias=False),
    *(nn.ReLU, nn.Mish, nn.Tanh, nn.PReLU, nn.RReLU, nn.Identity, nn.Dropout, nt.Swish),
    *(
        partial(nn.SiLU, True),
        partial(nn.LeakyReLU, 0.3),
        partial(nn.Softplus, 2, 1),
        partial(nn.LayerNorm, 6),
    ),
    *(partial(nn.Softmax, -1), partial(nn.LogSoftmax, 1), partial(nt.Module, "swish", learn=True)),
]


@settings(max_examples=60)
@given(st.lists(st.sampled_from(MAKERS), max_size=7), st.booleans(), st.booleans())
def test_any_sequential(makers, training, more_memory):
    model = (
        nn.Sequential(nn.Linear(6, 6), *(make() for make in makers), nn.Linear(6, 6)).double().train(training)
    )
    try:
        wanted = outcome(model, draw(2, 5, 6))
    except RuntimeError:  # An in-place module has overwritten what PyTorch needs.
        return
    assert_close(outcome(pair(model, more_memory=more_memory)[0], draw(2, 5, 6)), wanted)


def mlp(*widths, act=nn.GELU):
    return nn.Sequential(*(m for a, b in itertools.pairwise(widths) for m in (nn.Linear(a, b), act())))[:-1]


@pytest.mark.parametrize("narrow", ["fc1", "up"])
def test_a_gate_that_broadcasts(narrow, monkeypatch):
    monkeypatch.setattr("nonlin.adapters.layers.kernels.slab_rows", lambda weights, threads: 64)
    model = block(lambda s, x: s.act(s.fc1(hidden := s.fc2(x))) * s.up(hidden))
    setattr(model, narrow, nn.Linear(6, 1).double())
    assert_same(*pair(model), draw(200, 24))


def test_a_gradient_goes_through_a_sparse_weight():
    fast, model = pair(nn.Linear(6, 9).double().requires_grad_(False))
    fast.weight = model.weight = nn.Parameter(model.weight.to_sparse_csr(), requires_grad=False)
    assert_same(fast, model, draw(5, 6))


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
    storages = {}

    def keep(a):
        storages[a.untyped_storage().data_ptr()] = a.untyped_storage().nbytes()
        return a

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda a: a):
        y = model(x).square()
    assert y.requires_grad
    return sum(
        size for start, size in storages.items() if start not in {a.data_ptr() for a in model.parameters()}
    )


@pytest.mark.parametrize("hidden", [32, 4096])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("act", [nn.GELU, nn.ReLU, nn.Tanh, partial(nn.ELU, inplace=True)])
@pytest.mark.parametrize("frozen", [(), (0,), (0, 2)])
def test_training_never_keeps_more_than_pytorch_does(hidden, dtype, act, frozen):
    model = mlp(48, hidden, 48, act=act).append(act()).to(dtype)
    for index in frozen:
        model[index].requires_grad_(False)
    x = torch.randn(64, 48, dtype=dtype, requires_grad=True)
    assert kept_bytes(pair(model)[0], x) <= kept_bytes(model, x)


@pytest.mark.parametrize(("kind", "hidden_tensors"), [("gpt2", 1), ("distilbert", 1), ("llama", 2)])
def test_a_transformers_block_keeps_one_hidden_tensor_or_two_if_gated(kind, hidden_tensors):
    sizes = {
        "gpt2": {"n_inner": 2048},
        "distilbert": {"hidden_dim": 2048},
        "llama": {"intermediate_size": 2048},
    }
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=9, hidden_size=64, num_hidden_layers=1, num_attention_heads=2, **sizes[kind]
    )
    model = nt.accelerate(transformers.AutoModel.from_config(config).eval())
    (ffn,) = (module for name, module in model.named_modules() if name.endswith(("mlp", "ffn")))
    assert kept_bytes(ffn, torch.randn(2, 50, 64)) == 100 * 4 * (2 * 64 + hidden_tensors * 2048)


def test_in_inference_the_hidden_tensor_never_exists_whole(monkeypatch):
    from nonlin.adapters.torch import internals
    from nonlin.backends.planner import LAUNCHES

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
    fast, x = nt.accelerate(Block().double()), draw(5, 6)
    before, twin = fast(x), duplicate(fast)
    nn.init.zeros_(twin.fc2.weight)
    assert calls_made(twin, x) == [2]
    assert_close((fast(x), twin(x)), (before, twin.fc2.bias.expand(5, 6)))


def test_a_deleted_block_is_freed_at_once():
    fast = nt.accelerate(block(residual_in_place))
    fast(draw(5, 6))
    gc.disable()
    try:
        references = [weakref.ref(a) for a in (*fast.modules(), *fast.parameters())]
        del fast
        assert not any(reference() is not None for reference in references)
    finally:
        gc.enable()


def test_restore_leaves_no_trace():
    def saved(model):
        torch.save(model, file := io.BytesIO())
        return file.getvalue()

    model = nn.Sequential(Block(), nn.Linear(6, 6), nn.Mish())
    before = [dict(vars(module)) for module in model.modules()], saved(model)
    nt.accelerate(nt.accelerate(model))(torch.randn(6))
    assert nt.restore(model) is model
    assert before == ([vars(module) for module in model.modules()], saved(model))
    assert calls_made(model, torch.randn(6)) == []


def test_restore_keeps_a_replacement_and_a_later_compilation():
    model = nt.accelerate(nt.replace(Block(), "gelu", "mish"))
    model.compile(backend=lambda graph, _: lambda *inputs: [2 * y for y in graph(*inputs)])
    x = torch.randn(6)
    assert_close(nt.restore(model)(x), 2 * model.fc2(nonlin.mish(model.fc1(x))))


def test_a_report_groups_by_kind(capsys):
    model = nn.Sequential(Block(), Block(), nn.ReLU(), nn.MultiheadAttention(6, 1))
    assert not any(row.changed for row in nt.report(model).rows)
    capsys.readouterr()
    found = nt.report(nt.accelerate(model))
    assert found.speedup is None and found.largest_difference is None
    assert [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()] == [
        "changed 2 Block runs its layers as one network",
        "changed 2 GELU fused in its block",
        "changed 2 Linear",
        "changed 4 Linear fused in its block",
        "changed 2 silu",
        "left 2 Identity it would be no faster",
        "left 1 NonDynamicallyQuantizableLinear it is a subclass, which may compute something else",
        "left 1 ReLU it would be no faster",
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


def test_a_tiny_call_goes_to_the_original_code(monkeypatch):
    monkeypatch.undo()
    for module, width in (nn.Linear(8, 8), 8), (nn.GELU(), 8):
        nt.accelerate(module)
        assert calls_made(module, torch.randn(2, width)) == []
    assert calls_made(nt.accelerate(nn.Linear(512, 512).requires_grad_(False)), torch.randn(8, 512)) == [1]
    assert calls_made(nt.accelerate(nn.GELU()), torch.randn(100, 512)) == [0]
