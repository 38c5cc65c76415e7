"""CrossEntropyLoss, beside PyTorch's."""

import copy
import inspect
import itertools

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import nonlin.torch as nt
from tests.support.gpu import DEVICE, on_device
from tests.support.paths import use_path


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def with_gradient(loss, x, target):
    value = loss(x, target)
    return value, torch.autograd.grad(value.square().sum(), x)[0]


def test_it_has_pytorchs_arguments_and_state():
    ours, theirs = (inspect.signature(library.CrossEntropyLoss).parameters.values() for library in (nt, nn))
    assert [(a.name, a.default, a.kind) for a in ours] == [(a.name, a.default, a.kind) for a in theirs]
    loss = nt.CrossEntropyLoss(torch.ones(3))
    loss.load_state_dict(nn.CrossEntropyLoss(torch.arange(3.0)).state_dict())
    assert_close(copy.deepcopy(loss).double().weight, torch.arange(3.0).double())


@pytest.mark.parametrize("shape", [(5,), (6, 5), (3, 5, 5)])
def test_every_mixture_of_options(shape):
    x = torch.randn(shape, dtype=torch.float64, requires_grad=True)
    axis = int(x.ndim > 1)
    for soft, weight, smoothing, reduction in itertools.product(
        [False, True], [None, torch.rand(5).double()], [0.0, 0.2], ["none", "sum", "mean"]
    ):
        target = torch.rand_like(x).softmax(axis) if soft else torch.rand_like(x).argmax(axis)
        options = {"reduction": reduction, "label_smoothing": smoothing}
        options |= {} if soft or not axis else {"ignore_index": int(target.flatten()[0])}
        assert_close(
            *(with_gradient(kind.CrossEntropyLoss(weight, **options), x, target) for kind in (nt, nn))
        )


def test_an_ignored_row_may_hold_anything_with_weights_too():
    x, labels = torch.tensor([[torch.nan, 0], [1, 2]], requires_grad=True), torch.tensor([-100, 1])
    options = {"weight": torch.tensor([2.0, 3.0]), "label_smoothing": 0.1}
    loss, gradient = with_gradient(nt.CrossEntropyLoss(**options), x, labels)
    assert_close(loss, nn.CrossEntropyLoss(**options)(x[1:], labels[1:]))
    assert gradient[0].tolist() == [0, 0]


@pytest.mark.parametrize("portable", [False, True])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_gives_float32(dtype, portable):
    x = torch.randn(64, 20).to(dtype).requires_grad_()
    for target, weight in (torch.arange(64) % 20, None), (x.detach().softmax(0), torch.rand(20).to(dtype)):
        with use_path("portable" if portable else "generic"), torch.autocast("cpu", dtype):
            found = [
                with_gradient(kind.CrossEntropyLoss(weight, reduction="none"), x, target) for kind in (nt, nn)
            ]
        assert_close(*found)
        assert nt.CrossEntropyLoss(weight)(x, target).dtype is dtype


def test_a_float16_sum_is_finite_and_the_scaler_takes_its_step():
    x, scaler = nn.Parameter(torch.zeros(16384, 100)), torch.amp.GradScaler("cpu")
    with torch.autocast("cpu", torch.float16):
        loss = nt.CrossEntropyLoss(reduction="sum")(half := x.half(), torch.zeros(16384, dtype=torch.long))
    assert_close(loss, 16384 * torch.tensor(100.0).log())
    assert loss.grad_fn.next_functions[0][0].saved_tensors[0].data_ptr() == half.data_ptr()
    scaler.scale(loss).backward()
    scaler.step(torch.optim.SGD([x], 1.0))
    assert_close(x[-1, :2].tolist(), [0.99, -0.01], rtol=1e-3, atol=0)


@on_device
def test_triton_gives_float32_under_autocast():
    x = torch.randn(20, 40, device=DEVICE).half().requires_grad_()
    labels, weight = torch.arange(20, device=DEVICE), torch.rand(40, device=DEVICE)
    with torch.autocast(DEVICE, torch.float16):
        assert_close(*(with_gradient(kind.CrossEntropyLoss(weight), x, labels) for kind in (nt, nn)))


@pytest.mark.parametrize(("dtype", "label", "ignored"), [(torch.uint8, 156, -100), (torch.int8, 44, 300)])
@pytest.mark.parametrize("weight", [None, torch.ones(200)])
def test_ignore_index_does_not_wrap_round_in_narrow_labels(dtype, label, ignored, weight):
    loss = nt.CrossEntropyLoss(weight, ignore_index=ignored)
    assert_close(loss(torch.zeros(2, 200), torch.tensor([1, label], dtype=dtype)), torch.tensor(200.0).log())


@pytest.mark.parametrize(
    ("shape", "target", "options", "message"),
    [
        ((2, 3), [1], {}, r"must have shape \(2,\), not \(1,\)"),
        ((2, 3), 1, {}, r"must have shape \(2,\), not \(\)"),
        ((2, 3, 2), [0, 1], {}, r"must have shape \(2, 2\)"),
        ((2, 3, 2), [[0], [1]], {}, r"must have shape \(2, 2\)"),
        ((3,), [0, 1], {}, r"must have shape \(\)"),
        ((), 0, {}, "axis of classes"),
        ((2, 3), [0, 3], {"weight": torch.ones(3)}, "label 3 is out of range"),
        ((2, 3), [0, 1], {"weight": torch.ones(1)}, "each of the 3 classes"),
        ((2, 3), [0, 1], {"ignore_index": None}, "must be an integer"),
        ((2, 3), [0, 1], {"reduction": "average"}, "reduction must be"),
        ((1, 2), [[True, False]], {}, "not torch.bool"),
        ((1, 2), [[0.5, 0.5]], {"ignore_index": 0}, "no class to ignore"),
        ((2, 2), [0.5, 0.5], {}, "need the logits' shape"),
    ],
)
def test_it_refuses_what_pytorch_refuses(shape, target, options, message):
    x, target = torch.zeros(shape), torch.tensor(target)
    with pytest.raises((ValueError, TypeError, RuntimeError, IndexError)):
        nn.CrossEntropyLoss(**options)(x, target)
    with pytest.raises((ValueError, TypeError), match=message):
        nt.CrossEntropyLoss(**options)(x, target)


@pytest.mark.parametrize("tool", ["compile", "vmap", "trace", "export", "fx"])
def test_pytorchs_tools(tool):
    x, labels = torch.randn(6, 5).bfloat16().requires_grad_(), torch.tensor([0, 4, -100] * 2)
    options = {"weight": torch.rand(5), "reduction": "none" if tool == "vmap" else "mean"}
    loss = nt.CrossEntropyLoss(**options)
    with torch.autocast("cpu"):
        model = {
            "compile": lambda: torch.compile(loss, fullgraph=True, backend="aot_eager"),
            "vmap": lambda: torch.vmap(loss),
            "trace": lambda: torch.jit.trace(loss, (x, labels)),
            "export": lambda: torch.export.export(loss, (x, labels)).module(),
            "fx": lambda: torch.fx.symbolic_trace(loss),
        }[tool]()
        assert_close(*(with_gradient(m, x, labels) for m in (model, nn.CrossEntropyLoss(**options))))
