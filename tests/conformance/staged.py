"""Calls on JAX and TensorFlow, from NumPy arrays to NumPy arrays. Each imports its framework when called.

With `autodiff`, a call is staged as in a model, its numeric parameters being constants, and
`derivative` and `backward` come from the framework's differentiation of the plain call.
"""

from functools import partial

import numpy as np


def _differentiated(method, pull_back, ones_like):
    """The method, rebuilt from `pull_back(function, grad, *arguments)` if it is a derivative."""
    if isinstance(method, partial):
        return partial(_differentiated(method.func, pull_back, ones_like), **method.keywords)
    function = getattr(method, "__self__", None)

    def derivative(x, order=1, **params):
        if order == 0:
            return function(x, **params)
        return pull_back(partial(derivative, order=order - 1, **params), ones_like(x), x)[0]

    def backward(grad, x, wrt=("x",), **params):
        def call(*moving):
            arguments = {"x": x} | params | dict(zip(wrt, moving, strict=True))
            return function(arguments.pop("x"), **arguments)

        given = {"x": x} | params
        moving = [given[n] * ones_like(x[0, 0]) if isinstance(given[n], float) else given[n] for n in wrt]
        found = pull_back(call, grad, *moving)
        return tuple(found) if len(wrt) > 1 else found[0]

    def gated_backward(grad, gate, up, **params):
        return tuple(pull_back(partial(function.gated, **params), grad, gate, up))

    rebuilt = {f.__name__: f for f in (derivative, backward, gated_backward)}
    return method if function is None else rebuilt.get(method.__name__, method)


def _to_numpy(array):
    return np.asarray(array.__array__())  # np.asarray alone refuses TensorFlow's bfloat16 scalars.


def _call(method, args, kwargs, to_native, stage):
    arrays = {key: to_native(value) for key, value in kwargs.items() if isinstance(value, np.ndarray)}
    result = stage(lambda args, arrays: method(*args, **(kwargs | arrays)))([*map(to_native, args)], arrays)
    return tuple(map(_to_numpy, result)) if isinstance(result, tuple) else _to_numpy(result)


def on_jax(method, args, kwargs, autodiff):
    import jax

    def pull_back(function, grad, *arguments):
        return jax.vjp(function, *arguments)[1](grad)

    with jax.enable_x64(args[-1].dtype == np.float64):
        if not autodiff:
            return _call(method, args, kwargs, jax.numpy.asarray, lambda function: function)
        method = _differentiated(method, pull_back, jax.numpy.ones_like)
        return _call(method, args, kwargs, jax.numpy.asarray, jax.jit)


def on_tensorflow(method, args, kwargs, autodiff):
    import tensorflow as tf

    def pull_back(function, grad, *arguments):
        with tf.GradientTape() as tape:
            tape.watch(arguments)
            result = function(*arguments)
        return tape.gradient(result, arguments, grad)

    if not autodiff:
        return _call(method, args, kwargs, tf.constant, lambda function: function)
    method = _differentiated(method, pull_back, tf.ones_like)
    return _call(method, args, kwargs, tf.constant, partial(tf.function, autograph=False))
