"""The other ways to train on a network's derivatives for its inputs.

Each takes the weights and biases as one list, and gives a list of terms. A Laplacian comes with the value and
the Jacobian, and "third" is the value with its first three derivatives by input 0.
"""


def nested(torch, model, x, wanted):
    """Nested autograd, as most scripts have it."""
    x = x.detach().requires_grad_()

    def gradient(y):
        return torch.autograd.grad(y.sum(), x, create_graph=True)[0]

    first = gradient(u := model(x))
    if wanted == "third":
        second = gradient(first[:, 0])
        return [u, first[:, :1], second[:, :1], gradient(second[:, 0])[:, :1]]
    if wanted == "jacobian":
        return [first]
    return [u, first, sum(gradient(first[:, i])[:, i] for i in range(x.shape[1]))]


def slopes(ops, name, z):
    """The activation and its first three derivatives, in forms that share their costly parts."""
    if name == "tanh":
        t = ops.tanh(z)
        first = 1 - t * t
        return t, first, -2 * t * first, first * (6 * t * t - 2)
    s = ops.sigmoid(z)
    ds = s * (1 - s)
    if name == "silu":
        return z * s, s + z * ds, ds * (2 + z * (1 - 2 * s)), None
    t = ops.tanh(ops.softplus(z))
    dt = (1 - t * t) * s
    return z * t, t + z * dt, dt * (2 + z * (1 - s - 2 * t * s)), None


def streams(ops, name, arrays, x, wanted):
    """Taylor mode by hand. A loss on the Jacobian alone is quicker in reverse mode."""
    (weight, bias), *later = zip(arrays[::2], arrays[1::2], strict=True)
    z, first, second, third = x @ weight.T + bias, weight.T[:, None], 0, 0
    first, factors = first[0] if wanted == "third" else first, []
    for weight, bias in later:
        value, d1, d2, d3 = slopes(ops, name, z)
        z = value @ weight.T + bias
        if wanted == "jacobian":
            factors.append((d1, weight))
            continue
        squares = first * first if wanted == "third" else (first * first).sum(0)
        if wanted == "third":
            third = (d1 * third + 3 * d2 * first * second + d3 * squares * first) @ weight.T
        first, second = (d1 * first) @ weight.T, (d1 * second + d2 * squares) @ weight.T
    if wanted == "jacobian":
        delta = factors[-1][0] * factors.pop()[1]
        for slope, weight in reversed(factors):
            delta = (delta @ weight) * slope
        return [delta @ arrays[0]]
    return [z, first, second, third] if wanted == "third" else [z, first, second]


def by_jvp(jax, name, arrays, x, wanted):
    """JAX's own forward mode, nested, and its reverse mode for a Jacobian."""
    activation, jnp = getattr(jax.nn, name), jax.numpy

    def model(x):
        for weight, bias in zip(arrays[:-2:2], arrays[1:-2:2], strict=True):
            x = activation(x @ weight.T + bias)
        return x @ arrays[-2].T + arrays[-1]

    def along(f, direction):
        return lambda x: jax.jvp(f, (x,), (jnp.broadcast_to(direction, x.shape),))[1]

    if wanted == "jacobian":
        return [jax.grad(lambda x: model(x).sum())(x)]
    directions = jnp.eye(x.shape[1], dtype=x.dtype)
    if wanted == "third":
        functions = [model]
        for _ in range(3):
            functions.append(along(functions[-1], directions[0]))
        return [f(x) for f in functions]
    first, second = jax.vmap(lambda d: jax.jvp(along(model, d), (x,), (jnp.broadcast_to(d, x.shape),)))(
        directions
    )
    return [model(x), first, second.sum(0)]
