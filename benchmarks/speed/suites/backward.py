"""`backward` against PyTorch's backward kernel, alone and after the forward pass."""

from functools import partial

from .. import cases, peers
from ..contest import Entry, compete, copies
from ..markdown import speedup_tables
from ..options import MIDDLE_SIZE, SIZES
from ..results import NONLIN

TITLE = "Backward"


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
    expected = None
    if torch := peers.load("torch", options):
        entries += (torch.forward_and_backward if with_forward else torch.backward)(case, grad)
        expected = torch.backward_reference(case, grad)
    task = "forward + backward" if with_forward else "backward"
    return compete("backward", task, case, entries, expected, options)


def run(options):
    for dtype in options.dtypes or ("float32",):
        for with_forward in (False, True):
            for case in cases.select(options, dtype, options.sizes or SIZES):
                if case.name not in cases.RANDOM:
                    yield measure(case, with_forward, options)


def section(results):
    return (
        "PyTorch's backward kernel is called directly; a function made of several operations goes through "
        "autograd. Some of its kernels (sigmoid, tanh, softmax) read the saved output, while nonlin "
        "recomputes from the input, so forward + backward is the even comparison.\n\n"
    ) + speedup_tables(results, MIDDLE_SIZE)
