"""nonlin inside `jax.jit`, against each function's twin in `jax.nn`: alone, and in a training step."""

from functools import partial
from itertools import pairwise

import numpy as np

from .. import cases, peers
from ..contest import Entry, compete
from ..markdown import speedup_tables
from ..options import MIDDLE_SIZE
from ..results import NONLIN, grouped

TITLE = "Inside JAX"
TWINS = (
    *("relu", "relu6", "leaky_relu", "elu", "celu", "selu", "gelu", "gelu_tanh", "silu", "mish", "sigmoid"),
    *("log_sigmoid", "hard_sigmoid", "hard_swish", "sparse_sigmoid", "tanh", "hard_tanh", "softplus"),
    *("sparse_plus", "squareplus", "softsign", "softmax", "log_softmax", "logsumexp", "glu"),
)
IN_NETWORK = ("relu", "silu", "gelu", "softplus", "mish")
BATCH, WIDTHS = 512, (64, 256, 256, 10)


def with_gradient(jax, function):
    def both(x, grad):
        y, pull_back = jax.vjp(function, x)
        return y, *pull_back(grad)

    return both


def training_step(jax, function):
    def loss(weights, x):
        for matrix in weights[:-1]:
            x = function(x @ matrix)
        return ((x @ weights[-1]) ** 2).mean()

    return jax.grad(loss)


def race(peer, task, case, wrap, arguments, options, last=lambda result: result[-1]):
    """Both contestants, checked against the twin's answer in float64."""
    jax = peer.jax
    twin = peer.TABLE[case.name]
    expected = last(jax.jit(wrap(twin))(*jax.tree.map(lambda a: a.astype(np.float64), arguments)))
    arguments = jax.device_put(arguments)

    def entry(name, function):
        jitted = jax.jit(wrap(function))
        return Entry(name, lambda: jax.block_until_ready(jitted(*arguments)), lambda y: np.asarray(last(y)))

    entries = [entry(NONLIN, case.activation), entry(peer.NAME, twin)]
    return compete("jitted", task, case, entries, np.asarray(expected), options)


def run(options):
    peer = peers.load("jax", options)
    if peer is None:
        return
    for dtype in options.dtypes or ("float32",):
        chosen = [c for c in cases.select(options, dtype, options.sizes or (MIDDLE_SIZE,)) if c.name in TWINS]
        for case in chosen:
            yield race(peer, "jitted value", case, lambda f: f, (case.x,), options, lambda y: y)
        for case in chosen:
            arguments = case.x, cases.normal(case.activation(case.x).shape, dtype, seed=1)
            task = "jitted value with gradient"
            yield race(peer, task, case, partial(with_gradient, peer.jax), arguments, options)
        weights = [cases.normal(shape, dtype) / (3 * shape[0] ** 0.5) for shape in pairwise(WIDTHS)]
        arguments = weights, cases.normal((BATCH, WIDTHS[0]), dtype)
        for name in filter(options.selects, IN_NETWORK):
            case = cases.Case(name, dtype, (BATCH * sum(WIDTHS[1:-1]),))
            yield race(peer, "jitted network", case, partial(training_step, peer.jax), arguments, options)


def section(results):
    parts = [
        "Here nonlin is JAX operations that XLA compiles, not its own kernels. The network rows time the "
        f"gradient of a perceptron of widths {WIDTHS} on {BATCH} rows, for each hidden unit's value."
    ]
    parts += [speedup_tables(group, group[0].size) for group in grouped(results, "task").values()]
    return "\n\n".join(parts)
