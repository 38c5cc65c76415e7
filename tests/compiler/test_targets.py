"""Generated code for processors that the tests may not be running on."""

import re

import llvmlite.binding as llvm
import pytest

import nonlin
from nonlin.backends.cpu import jit, kernels, targets
from nonlin.backends.cpu.layers.dot_product import DotProduct
from nonlin.backends.cpu.layers.outer_product import OuterProduct, Staging, widest
from nonlin.backends.cpu.layers.transposition import Transposition
from nonlin.backends.cpu.signature import Signature, Stash, Sweep
from nonlin.backends.layouts import precision_of
from nonlin.backends.work import Access, Argument
from tests.support.catalogue import callable_activation
from tests.support.processes import run_python

DTYPES = ("float32", "float64", "float16", "bfloat16")
ARM = targets.arm_target("aarch64-unknown-linux-gnu")
AVX512 = targets.x86_targets("x86_64-unknown-linux-gnu", "znver5")[0]


def assembly(program, dtype, target, layout=Access.DENSE, sweep=Sweep.ALONG_ROWS, source=None):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    precision, array = precision_of(dtype), Argument(dtype, layout)
    inputs = (Argument(source or dtype, layout),) * len(program.inputs)
    params = (Argument(precision.name, Access.UNIFORM),) * (len(program.operands) - len(inputs))
    signature = Signature(
        program.leaves, program.roots, inputs + params + (array,) * len(program.results), precision
    )
    if program.rowwise:
        extents = tuple(part.extent for part in program.operands + program.results)
        signature = signature._replace(sweep=sweep, stash=Stash.STACK, extents=extents)
    machine = jit.target_machine(target)
    return machine.emit_assembly(jit.to_module(kernels.generate(signature, target)[0], target, machine))


def programs(name):
    activation = callable_activation(name)
    methods = [("value",), ("backward", None)]
    if activation.kind == "gated":
        methods = [("gated",), ("gated_backward", ("gate", "up"))]
    if name == "crelu":
        methods = [("mirrored",), ("mirrored_backward",)]
    return [activation._binding.variant[method] for method in methods]


def assert_vector_code_without_calls(text, target):
    if target is ARM:
        assert not re.search(r"^\s+blr?\s", text, re.MULTILINE)
        assert re.search(r"\bv\d+\.(4s|2d|8h|4h)|\bq\d+", text)
        assert not re.search(r"^\s+fmadd\s+[sd]\d", text, re.MULTILINE)
    else:
        assert not re.search(r"^\s+callq?\s", text, re.MULTILINE)
        assert re.search(r"%[yz]mm", text)
        assert not re.search(r"vfmadd\d+s[sd]", text)


@pytest.mark.one_in(2)
@pytest.mark.parametrize(
    ("name", "dtype", "target"),
    [
        pytest.param(
            name,
            dtype,
            target,
            id=f"{name}-{dtype}-{target.name}",
            marks=[] if d == (n % 2 if target is ARM else n % 4) else [pytest.mark.slow],
        )
        for n, name in enumerate(nonlin.names())
        for d, dtype in enumerate(DTYPES)
        for target in (ARM, AVX512)
    ],
)
def test_every_kernel_is_vectorised_and_calls_nothing(name, dtype, target):
    for program in programs(name):
        assert_vector_code_without_calls(assembly(program, dtype, target), target)


@pytest.mark.parametrize("target", [ARM, AVX512], ids=["arm", "avx512"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_other_layouts_call_nothing(dtype, target):
    for program in (programs("mish")[0], programs("softmax")[1]):
        text = assembly(program, dtype, target, Access.STRIDED, Sweep.ACROSS_ROWS)
        assert_vector_code_without_calls(text, target)


@pytest.mark.parametrize("target", [ARM, AVX512], ids=["arm", "avx512"])
@pytest.mark.parametrize("source", ["uint8", "int32", "int64", "uint64", "float16", "bfloat16"])
def test_conversions_call_nothing(source, target):
    assert_vector_code_without_calls(assembly(programs("tanh")[0], "float64", target, source=source), target)


def test_avx512_keeps_its_table_in_registers():
    text = assembly(programs("mish")[0], "float32", AVX512)
    assert "vpermps" in text
    assert "vscalefps" in text


def test_a_path_is_forced_or_refused():
    script = """
        import os, nonlin
        from nonlin.backends import selection
        for name in ("avx512", "avx2", "generic", "portable", "sse"):
            os.environ["NONLIN_BACKEND"] = name
            selection.cpu_target.cache_clear()
            try:
                print(round(float(nonlin.mish([1.0])[0]), 6), nonlin.backend())
            except (RuntimeError, ValueError) as error:
                print(error)
    """
    *known, unknown = run_python(script).splitlines()
    for name, line in zip(("avx512", "avx2", "generic", "portable"), known, strict=True):
        runs = name == "portable" or name in targets.runnable()
        assert line == f"0.865098 {name}" if runs else "cannot run" in line
    assert "must be one of" in unknown


@pytest.mark.parametrize("target", [ARM, AVX512], ids=["arm", "avx512"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_layer_kernels_are_vectorised_and_keep_their_sums_in_registers(dtype, target):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    precision, machine = precision_of(dtype), jit.target_machine(target)
    weights, sums = Argument(dtype, Access.UNIFORM), Argument(precision.name, Access.DENSE)
    for signature in (
        OuterProduct(weights, sums, sums, precision, widest(target), False, 6, Staging.NONE, True, True),
        DotProduct(sums, Argument(dtype, Access.DENSE), sums, precision, 4),
        Transposition(dtype, precision.name, precision, False),
    ):
        text = machine.emit_assembly(jit.to_module(kernels.generate(signature, target)[0], target, machine))
        assert_vector_code_without_calls(text, target)
        if isinstance(signature, OuterProduct):
            assert not re.search(r"%zmm\d+, -?\d*\(%r[sb]p\)|\bst[rp]\s+q.*\[sp", text)
