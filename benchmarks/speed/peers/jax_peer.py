"""JAX, jitted, on arrays that are already on the device."""

import os
from functools import partial

import jax
import jax.numpy as jnp
from jax import nn

from ..contest import Entry
from . import spellings, written_out

NAME = "JAX"


def unit(function):
    def gated(x):
        gate, value = jnp.split(x, 2, -1)
        return function(gate) * value

    return gated


def _key_from(x):
    """The compiler could draw ahead of time from a key that is a constant."""
    return jax.random.key(x.ravel()[0].astype(jnp.int32))


TABLE = written_out.table(jnp, jax.lax.erf, nn.sigmoid, nn.softplus, jnp.sort, jax.lax.stop_gradient) | {
    "identity": jnp.copy,
    "relu": nn.relu,
    "relu6": nn.relu6,
    "leaky_relu": nn.leaky_relu,
    "prelu": partial(nn.leaky_relu, negative_slope=0.25),
    "prelu by channel": lambda weights: partial(nn.leaky_relu, negative_slope=weights),
    "rrelu": partial(nn.leaky_relu, negative_slope=11 / 48),
    "general_relu": nn.relu,
    "elu": nn.elu,
    "celu": nn.celu,
    "selu": nn.selu,
    "gelu": partial(nn.gelu, approximate=False),
    "gelu_tanh": partial(nn.gelu, approximate=True),
    "quick_gelu": lambda x: x * nn.sigmoid(1.702 * x),
    "silu": nn.silu,
    "swish": lambda x: x * nn.sigmoid(1.5 * x),
    "mish": nn.mish,
    "sigmoid": nn.sigmoid,
    "log_sigmoid": nn.log_sigmoid,
    "hard_sigmoid": nn.hard_sigmoid,
    "hard_swish": nn.hard_swish,
    "sparse_sigmoid": nn.sparse_sigmoid,
    "tanh": nn.tanh,
    "hard_tanh": nn.hard_tanh,
    "softplus": nn.softplus,
    "sparse_plus": nn.sparse_plus,
    "squareplus": nn.squareplus,
    "softsign": nn.soft_sign,
    "tanh_shrink": lambda x: x - jnp.tanh(x),
    "exponential": jnp.exp,
    "step": lambda x: (x >= 0).astype(x.dtype),
    "softmax": nn.softmax,
    "softmax along": lambda axis: partial(nn.softmax, axis=axis),
    "log_softmax": nn.log_softmax,
    "gumbel_softmax": lambda x: nn.softmax(x + jax.random.gumbel(_key_from(x), x.shape, x.dtype)),
    "softmin": lambda x: nn.softmax(-x),
    "logsumexp": partial(nn.logsumexp, axis=-1),
    "glu": nn.glu,
    "swiglu": unit(nn.silu),
    "geglu": unit(partial(nn.gelu, approximate=False)),
    "reglu": unit(nn.relu),
}


def configure(threads):
    # XLA sizes its pools from this variable when the first array is made; its thread flags do not.
    os.environ["PJRT_NPROC"] = str(threads)
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", True)
    # Handing each call to another thread would only add latency.
    jax.config.update("jax_cpu_enable_async_dispatch", False)


def jitted(function, *arrays):
    """The call of the jitted function on these arrays."""
    function, arrays = jax.jit(function), jax.device_put(arrays)
    return lambda: function(*arrays).block_until_ready()


def _entries(case, make):
    known = case.name in TABLE and case.x.flags.c_contiguous
    return [Entry(NAME, make(*spellings(TABLE, case)))] if known else []


def _pullback(function, case, grad):
    return jitted(lambda x, grad: jax.vjp(function, x)[1](grad)[0], case.x, grad)


def forward(case, like):
    return _entries(case, lambda function: jitted(function, case.x))


def gated(case, up):
    return _entries(case, lambda function: jitted(lambda gate, up: function(gate) * up, case.x, up))


def backward(case, grad):
    return _entries(case, lambda function: _pullback(function, case, grad))


def forward_and_backward(case, grad):
    """As two calls, since in a network the gradient does not exist until the value has been used."""

    def make(function):
        there, back = jitted(function, case.x), _pullback(function, case, grad)
        return lambda: (there(), back())[1]

    return _entries(case, make)
