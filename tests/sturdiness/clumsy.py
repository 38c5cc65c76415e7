"""Writes the calls that a clumsy user makes, as source, so that a failure is its own reproducer."""

import decimal  # noqa: F401
import fractions  # noqa: F401
import math

import ml_dtypes  # noqa: F401
import numpy as np

import nonlin

SHAPES = [(), (0,), (1,), (5,), (16,), (38,), (4, 0), (0, 4), (1, 1), (4, 4), (3, 14), (14, 2), (2, 3, 4)]
SHAPES += [(130, 130), (1,) * 30 + (2, 2)]
ODD_DTYPES = ["i1", "u8", ">i4", "?", ">f4", ">f2", "c8", "g", "O", "U3", "S2", "m8[s]", "M8[D]", "V4"]
ODD_DTYPES += ["f4,f4", "float8_e4m3fn", "int4", "f2", "bfloat16", "f8"]
VIEWS = ["{}.T", "np.flip({})", "np.asfortranarray({})", "unaligned({})", "read_only({})", "gapped({})"]
VIEWS += ["zero_strides({})", "swapped({})", "{}.view(Subclass)", "np.ma.array({})", "{}.tolist()"]
VIEWS += ["{}.view(np.recarray)", "{}[None]", "{}.ravel()", "field({})", "Duck({})", "matrix({})"]
OVERLAPS = ["x", "x", "np.flip(x)", "np.transpose(x)", "shifted(x)", "(x,)"]
ODDITIES = [
    *("None", "...", "True", "'2'", "b'2'", "1j", "object()", "[]", "()", "{}", "{1.0}", "[[1], [2, 3]]"),
    *("0", "-1", "2", "64", "-65", "2**31", "2**63", "-(2**63) - 1", "10**400", "0.5", "-0.0", "1e300"),
    *("1e-320", "math.nan", "math.inf", "np.float16(2)", "np.int8(-1)", "np.uint64(2**63)", "np.True_"),
    *("np.longdouble(2)", "np.array(1)", "np.array([0, 1])", "np.ma.masked", "range(4)", "iter([1.0])"),
    *("decimal.Decimal(1)", "fractions.Fraction(1, 3)", "np.tanh", "nonlin.relu", "np.ndarray", "(0, 1)"),
    *("[None]", "['a']", "[2**70]", "memoryview(b'abcd')", "slice(1)"),
]
METHODS = {
    "elementwise": {
        "": 1,
        ".derivative": 1,
        ".value_and_derivative": 1,
        ".backward": 2,
        ".gated": 2,
        ".gated_backward": 3,
    },
    "rowwise": {"": 1, ".backward": 2},
    "gated": {"": 1, ".backward": 2},
    "resizing": {"": 1, ".backward": 2},
}


class Subclass(np.ndarray):
    pass


class Duck:
    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return np.asarray(self.values, dtype)


def array(shape, dtype):
    """With room before it, for `shifted`."""
    values = np.arange(math.prod(shape) + 1) * 7 % 5 - 1
    return values.astype(dtype, casting="unsafe")[1:].reshape(shape)


def shifted(a):
    plain = type(a) is np.ndarray and isinstance(a.base, np.ndarray) and a.base.shape == (a.size + 1,)
    return a.base[:-1].reshape(a.shape) if plain else a


def field(a):
    """Strides that are no multiple of the item's size."""
    packed = np.zeros(a.shape, [("flag", "u1"), ("value", a.dtype)])
    packed["value"] = a
    return packed["value"]


def unaligned(a):
    return (
        a
        if a.dtype.hasobject
        else np.frombuffer(bytearray(b" " + a.tobytes()), a.dtype, -1, 1).reshape(a.shape)
    )


def read_only(a):
    a.flags.writeable = False
    return a


def gapped(a):
    return np.stack([a, a], -1)[..., 0]


def zero_strides(a):
    return np.lib.stride_tricks.as_strided(a, strides=(0,) * a.ndim)


def swapped(a):
    return a.astype(a.dtype.newbyteorder())


def matrix(a):
    return a.view(np.matrix) if a.ndim == 2 else a


def write_call(rng, names, dtype):
    """Source for x, for the other arguments by name, and for a call on them. Most of each call is right."""
    function = nonlin.get(rng.choice(names))
    method, inputs = rng.choice(list(METHODS[function.kind].items()))
    shape = rng.choice(SHAPES)

    def operand(shape=shape, dtype=dtype):
        if rng.random() < 0.06:
            return rng.choice(ODDITIES)
        shape = rng.choice(SHAPES) if rng.random() < 0.08 else shape
        made = f"array({shape}, {rng.choice(ODD_DTYPES) if rng.random() < 0.1 else dtype!r})"
        return rng.choice(VIEWS).format(made) if rng.random() < 0.35 else made

    def sometimes_odd(*usual):
        return rng.choice(ODDITIES if rng.random() < 0.3 else usual)

    parameters = [name for name in function.__signature__.parameters if name not in ("x", "out")]
    keywords = {
        name: lambda: sometimes_odd("0.25", "2", operand(shape[-1:]), operand())
        for name in (*parameters, "subgradient")
    }
    keywords["axis"] = lambda: sometimes_odd("0", "1", "-1", "-2")
    keywords["where"] = lambda: sometimes_odd(operand(dtype="?"), operand(shape[-1:], "?"))
    keywords["rng"] = lambda: sometimes_odd("7")
    keywords["order"] = lambda: sometimes_odd("0", "1", "2")
    keywords["wrt"] = lambda: sometimes_odd(
        *map(repr, ["x", "up", ("x", "x"), tuple(parameters), *parameters])
    )
    keywords["out"] = lambda: rng.choice(OVERLAPS) if rng.random() < 0.4 else operand()
    likely = {*parameters, "out", "order" * (method == ".derivative"), "wrt" * ("backward" in method)}
    arguments = {f"input{i}": operand() for i in range(inputs - 1)} | {"x": operand()}
    positional = [*arguments, *[rng.choice(ODDITIES)] * (rng.random() < 0.03)]
    chosen = [name for name in keywords if rng.random() < (0.5 if name in likely else 0.01)]
    arguments |= {name: keywords[name]() for name in chosen}
    listed = ", ".join(positional + [f"{name}={name}" for name in chosen])
    return arguments, f"nonlin.{function.name}{method}({listed})"
