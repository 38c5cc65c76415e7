"""Runs the AVX-512 path on an AVX2 machine.

The kernels are generated exactly as for AVX-512. LLVM splits their vectors in two, and the
intrinsics that AVX2 lacks are replaced by functions written from Intel's description of them.
"""

import dataclasses
import re

from nonlin.backends.cpu import jit, targets


def _permute(name, element, lanes, integer, tables):
    vector, indices = f"<{lanes} x {element}>", f"<{lanes} x {integer}>"
    arguments = f"{vector} %a, {indices} %index" + (f", {vector} %b" if tables == 2 else "")
    lines = [f"%table = alloca [{tables * lanes} x {element}]", f"store {vector} %a, ptr %table, align 4"]
    if tables == 2:
        lines += [
            f"%upper = getelementptr {element}, ptr %table, i32 {lanes}",
            f"store {vector} %b, ptr %upper, align 4",
        ]
    lines += [f"%low = and {indices} %index, splat ({integer} {tables * lanes - 1})"]
    for i in range(lanes):
        lines += [
            f"%i{i} = extractelement {indices} %low, i32 {i}",
            f"%p{i} = getelementptr {element}, ptr %table, {integer} %i{i}",
            f"%e{i} = load {element}, ptr %p{i}",
            f"%r{i} = insertelement {vector} {f'%r{i - 1}' if i else 'poison'}, {element} %e{i}, i32 {i}",
        ]
    body = "\n".join(lines)
    return f"define private {vector} @{name}({arguments}) {{\n{body}\nret {vector} %r{lanes - 1}\n}}"


def _scale(name, element, lanes, bits, fraction, bias):
    """x * 2^floor(k), as two exact factors, of which only the second can round."""
    floats, integers = f"<{lanes} x {element}>", f"<{lanes} x i{bits}>"
    suffix = f"v{lanes}f{bits}"
    low, high = (f"{floats} splat ({element} {sign * (2.0 * bias - 4)})" for sign in (-1, 1))
    return f"""define private {floats} @{name}({floats} %x, {floats} %k, {floats}, i{lanes}, i32) {{
    %floor = call {floats} @llvm.floor.{suffix}({floats} %k)
    %above = call {floats} @llvm.maxnum.{suffix}({floats} %floor, {low})
    %bounded = call {floats} @llvm.minnum.{suffix}({floats} %above, {high})
    %narrow = fptosi {floats} %bounded to <{lanes} x i32>
    %whole = {"sext" if bits == 64 else "bitcast"} <{lanes} x i32> %narrow to {integers}
    %first = ashr {integers} %whole, splat (i{bits} 1)
    %second = sub {integers} %whole, %first
    %biased1 = add {integers} %first, splat (i{bits} {bias})
    %biased2 = add {integers} %second, splat (i{bits} {bias})
    %bits1 = shl {integers} %biased1, splat (i{bits} {fraction})
    %bits2 = shl {integers} %biased2, splat (i{bits} {fraction})
    %factor1 = bitcast {integers} %bits1 to {floats}
    %factor2 = bitcast {integers} %bits2 to {floats}
    %half = fmul {floats} %x, %factor1
    %result = fmul {floats} %half, %factor2
    ret {floats} %result
    }}"""


_STAND_INS = {
    "permvar.sf.512": _permute("permvar.sf.512", "float", 16, "i32", 1),
    "vpermi2var.ps.512": _permute("vpermi2var.ps.512", "float", 16, "i32", 2),
    "vpermi2var.pd.512": _permute("vpermi2var.pd.512", "double", 8, "i64", 2),
    "mask.scalef.ps.512": _scale("mask.scalef.ps.512", "float", 16, 32, 23, 127),
    "mask.scalef.pd.512": _scale("mask.scalef.pd.512", "double", 8, 64, 52, 1023),
}


def install(avx2):
    """Returns a target that generates AVX-512 kernels, and runs wherever `avx2` does."""
    real = targets.x86_targets(avx2.triple, avx2.tuning)[0]
    emulated = dataclasses.replace(real, features=avx2.features)
    to_module = jit.to_module

    class WithStandIns:
        def __init__(self, code):
            self.code = code

        def text(self, attributes):
            text = re.sub(r"declare .*@llvm\.x86\.avx512\..*\n", "", self.code.text(attributes))
            used = [source for name, source in _STAND_INS.items() if name in text]
            return "\n".join([text.replace("@llvm.x86.avx512.", "@"), *used])

    def patched(code, target, *rest):
        return to_module(WithStandIns(code) if target is emulated else code, target, *rest)

    jit.to_module = patched
    return emulated
