"""`backward` against eager and compiled PyTorch and jitted JAX, alone and after the forward pass."""

from functools import partial

from .. import cases, peers
from ..contest import Entry, compete, copies
from ..options import DTYPES, MIDDLE_SIZE, SIZES
from ..results import NONLIN


def measure(case, with_forward, options):
    x = case.x
    forward = partial(case.activation, x, **case.keywords)
    grad = cases.normal(forward().shape, case.dtype, seed=1)
    backward = partial(case.activation.backward, grad, x, **case.keywords)

    def both():
        y = forward()  # Held through the backward pass, as in a network.
        return backward(), y

    if with_forward:
        entries = [Entry(NONLIN, both, lambda pair: pair[0]), *copies(3 * x.nbytes + 2 * grad.nbytes)]
    else:
        entries = [Entry(NONLIN, backward), *copies(2 * x.nbytes + grad.nbytes)]
    for make in peers.having("forward_and_backward" if with_forward else "backward", options):
        entries += make(case, grad)
    torch = peers.load("torch", options)
    expected = torch and torch.backward_reference(case, grad)
    task = "forward + backward" if with_forward else "backward"
    return compete("backward", task, case, entries, expected, options)


def run(options):
    for dtype in options.dtypes or DTYPES:
        sizes = options.sizes or (SIZES if dtype == "float32" else (MIDDLE_SIZE,))
        for with_forward in (False, True):
            for case in cases.select(options, dtype, sizes):
                if case.name not in cases.RANDOM:
                    yield measure(case, with_forward, options)
