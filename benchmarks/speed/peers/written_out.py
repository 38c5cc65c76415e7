"""The formulas that a user would type for functions that JAX or PyTorch lacks. One spelling serves both."""

import nonlin


def table(xp, erf, sigmoid, softplus, sort, constant):
    """`xp` is jax.numpy or torch. `constant` stops a gradient."""

    def relu(x):
        return xp.clip(x, min=0)

    def along_rows(reduce, x):
        return reduce(x, axis=-1, keepdims=True)

    def cdf(x):
        return 0.5 * (1 + erf(x * 0.5**0.5))

    def descending(x):
        """Each row in order, its running means, and the counts."""
        ordered = -sort(-x)
        count = xp.cumsum(xp.ones_like(x), -1)
        return ordered, xp.cumsum(ordered, -1) / count, count

    def sparsemax(x):
        _, means, count = descending(constant(x))
        kept = x > along_rows(xp.amax, means - 1 / count)
        return relu(x - (along_rows(xp.sum, x * kept) - 1) / along_rows(xp.sum, kept))

    def entmax15(x):
        z = (x - constant(along_rows(xp.amax, x))) / 2
        ordered, means, count = descending(constant(z))
        levels = means - xp.sqrt(relu(1 / count - xp.cumsum(ordered**2, -1) / count + means**2))
        kept = z > along_rows(xp.amax, xp.where(levels <= ordered, levels, -1))
        mean, square = (along_rows(xp.sum, v * kept) / along_rows(xp.sum, kept) for v in (z, z * z))
        return (
            relu(z - mean + xp.sqrt(mean**2 - square + 1 / along_rows(xp.sum, xp.ones_like(z) * kept))) ** 2
        )

    def softpick(x):
        top = along_rows(xp.amax, x)
        gaps = xp.exp(x - top) - xp.exp(-top)
        return relu(gaps) / (along_rows(xp.sum, abs(gaps)) + 1e-8)

    def squash(x):
        square = along_rows(xp.sum, x * x)
        return x * (xp.sqrt(square) / (1 + square))

    def polynomial(coefficients, x):
        return coefficients[0] + x * polynomial(coefficients[1:], x) if coefficients[1:] else coefficients[0]

    numerator, denominator = nonlin.rational.params.values()
    jump = nonlin.jump_relu.params["threshold"]
    weights = nonlin.poly_norm.params["weight"]

    def poly_norm(x):
        powers = x**3, x**2, x
        return sum(
            w * u / xp.sqrt(along_rows(xp.mean, u * u) + 1e-6) for w, u in zip(weights, powers, strict=True)
        )

    return {
        "threshold": lambda x: xp.where(x > 0.5, x, -1),
        "thresholded_relu": lambda x: xp.where(x > 1, x, 0),
        "jump_relu": lambda x: xp.where(x > jump, x, 0),
        "squared_relu": lambda x: relu(x) ** 2,
        "star_relu": lambda x: 0.8944 * relu(x) ** 2 - 0.4472,
        "xielu": lambda x: 0.8 * xp.where(x > 0, x * x, xp.expm1(xp.clip(x, max=0)) - x) + 0.5 * x,
        "clipped_gelu": lambda x: xp.clip(x * cdf(x), -10, 10),
        "hard_mish": lambda x: 0.5 * x * xp.clip(x + 2, 0, 2),
        "golu": lambda x: x * xp.exp(-xp.exp(-x)),
        "telu": lambda x: x * xp.tanh(xp.exp(x)),
        "acon": lambda x: x * (0.75 * sigmoid(1.125 * x) + 0.25),
        "sparse_sigmoid": lambda x: xp.clip(0.5 * x + 0.5, 0, 1),
        "scaled_tanh": lambda x: 1.5 * xp.tanh(0.75 * x),
        "sqrt_softplus": lambda x: xp.sqrt(softplus(x)),
        "sparse_plus": lambda x: xp.where(x > 1, x, 0.25 * relu(x + 1) ** 2),
        "squareplus": lambda x: 0.5 * (x + xp.sqrt(x * x + 4)),
        "soft_shrink": lambda x: x - xp.clip(x, -0.5, 0.5),
        "hard_shrink": lambda x: xp.where(abs(x) > 0.5, x, 0),
        "shrink": lambda x: xp.where(abs(x) > 0.5, x, 0),
        "lisht": lambda x: x * xp.tanh(x),
        "logcosh": lambda x: x + softplus(-2 * x) - 0.6931471805599453,
        "laplace": lambda x: cdf((x - 0.707107) / 0.282095),
        "snake": lambda x: x + xp.sin(x) ** 2,
        "sine": lambda x: xp.sin(30 * x),
        "gaussian": lambda x: xp.exp(-0.5 * x * x),
        "rational": lambda x: polynomial(numerator, x) / (1 + abs(x * polynomial(denominator, x))),
        "step": lambda x: xp.ones_like(x) * (x >= 0),
        "sparsemax": sparsemax,
        "entmax15": entmax15,
        "hardmax": lambda x: (
            xp.ones_like(x)
            * (xp.cumsum(x == along_rows(xp.amax, x), -1) == 1)
            * (x == along_rows(xp.amax, x))
        ),
        "softpick": softpick,
        "squash": squash,
        "poly_norm": poly_norm,
        "maxout": lambda x: xp.maximum(x[..., ::2], x[..., 1::2]),
        "crelu": lambda x: relu(xp.concatenate([x, -x], -1)),
    }
