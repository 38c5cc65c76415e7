"""One dense network in each peer. A layer is (weight, bias, the activation's name), as `Network` takes it."""

import numpy as np

from ..contest import Entry
from . import spellings


class _Named:
    """What `spellings` reads of a case."""

    weight_shape, axis = None, -1

    def __init__(self, name):
        self.name = name


def _functions(table, name):
    return spellings(table, _Named(name)) if name else (lambda x: x,)


def in_numpy(peer, layers, x):
    def run(choice):
        values = x
        for weight, bias, name in layers:
            values = values @ weight.T
            values += bias
            values = _functions(peer.TABLE, name)[choice if name else 0](values)
        return values

    choices = min(len(_functions(peer.TABLE, name)) for _, _, name in layers if name or len(layers) == 1)
    return [Entry(peer.NAME, lambda choice=choice: run(choice)) for choice in range(choices)]


def torch_function(peer, layers):
    """The function of x, and its weights and biases."""
    linear = peer.torch.nn.functional.linear
    own = [(peer.tensor(w), peer.tensor(b), _functions(peer.TABLE, name)[0]) for w, b, name in layers]

    def run(values):
        for weight, bias, function in own:
            values = function(linear(values, weight, bias))
        return values

    return run, [array for weight, bias, _ in own for array in (weight, bias)]


def in_torch(peer, layers, x):
    run, tensor = torch_function(peer, layers)[0], peer.tensor(x)
    return [Entry(peer.NAME, lambda: run(tensor), peer.to_numpy)]


def jax_function(peer, layers):
    """The function of (kernels and biases, x), and those arrays. A kernel is (inputs, outputs), as in
    Flax."""
    functions = [_functions(peer.TABLE, name)[0] for _, _, name in layers]

    def run(arrays, values):
        for (kernel, bias), function in zip(arrays, functions, strict=True):
            values = function(values @ kernel + bias)
        return values

    return run, [(peer.jax.numpy.array(w.T), peer.jax.numpy.array(b)) for w, b, _ in layers]


def in_jax(peer, layers, x):
    run, arrays = jax_function(peer, layers)
    jitted, given = peer.jax.jit(run), peer.jax.numpy.array(x)
    return [Entry(peer.NAME, lambda: jitted(arrays, given).block_until_ready())]


def in_onnxruntime(peer, layers, x):
    onnx, nodes, constants, values = peer.onnx, [], [], "x"
    for i, (weight, bias, name) in enumerate(layers):
        constants += map(
            onnx.numpy_helper.from_array, (np.ascontiguousarray(weight), bias), (f"w{i}", f"b{i}")
        )
        nodes.append(f"z{i} = Gemm<transB = 1>({values}, w{i}, b{i})")
        values = f"y{i}" if name else f"z{i}"
        if name == "silu":  # The runtime fuses these two.
            nodes.append(f"s{i} = Sigmoid(z{i}) y{i} = Mul(z{i}, s{i})")
        elif name:
            nodes.append(f"y{i} = {name.capitalize()}(z{i})")
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 20]> '
        f"network (float{list(x.shape)} x) => (float[?, ?] {values}) {{ {' '.join(nodes)} }}"
    )
    model.graph.initializer.extend(constants)
    session = peer.ort.InferenceSession(model.SerializeToString(), peer.SETTINGS, ["CPUExecutionProvider"])
    feed = {"x": x}
    return [Entry(peer.NAME, lambda: session.run(None, feed)[0])]


def in_openvino(peer, layers, x):
    op = peer.op
    values = parameter = op.parameter(x.shape, peer.TYPES["float32"])
    for weight, bias, name in layers:
        product = op.matmul(values, op.constant(np.ascontiguousarray(weight)), False, True)
        values = _functions(peer.TABLE, name)[0](op.add(product, op.constant(bias[None])))
    request = peer.CORE.compile_model(peer.ov.Model([values], [parameter]), "CPU").create_infer_request()
    request.set_input_tensor(peer.shared(x))
    return [Entry(peer.NAME, lambda: request.infer(share_inputs=True, share_outputs=True)[0])]


ENTRIES = {
    "numpy": in_numpy,
    "torch": in_torch,
    "jax": in_jax,
    "onnxruntime": in_onnxruntime,
    "openvino": in_openvino,
}
