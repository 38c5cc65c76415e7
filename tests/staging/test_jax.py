"""JAX's transformations and rules. tests/conformance holds the values and gradients to the contract."""

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal

import nonlin
from tests.support.apart import apart
from tests.support.docs import run_page

on_jax = apart("jax")
X = np.random.default_rng(0).normal(0, 2, (4, 6)).astype(np.float32)


@on_jax
def test_grad_to_fourth_order():
    import jax

    function = nonlin.mish
    with jax.enable_x64(True):
        for order in range(1, 5):
            function = jax.grad(function)
            with mpmath.workdps(50):
                exact = mpmath.diff(lambda x: x * mpmath.tanh(mpmath.log1p(mpmath.exp(x))), -0.7, order)
            assert_allclose(jax.jit(function)(-0.7), float(exact), rtol=1e-12)


@on_jax
def test_every_route_to_a_derivative_keeps_the_tail():
    import jax

    def scanned(x):
        return jax.lax.scan(lambda carry, _: (nonlin.sigmoid(carry), None), x, length=1)[0]

    for function in (nonlin.sigmoid, scanned, jax.checkpoint(nonlin.sigmoid)):
        for outer, inner in ((jax.grad, jax.grad), (jax.jacfwd, jax.jacfwd), (jax.jacfwd, jax.grad)):
            assert_allclose(jax.jit(inner(function))(40.0), np.exp(-40), rtol=1e-6)
            assert_allclose(jax.jit(outer(inner(function)))(40.0), -np.exp(-40), rtol=1e-6)


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp", "glu"])
@on_jax
def test_jacobians_and_hessians_along_an_axis_match_jax(name):
    import jax

    def derivatives(function):
        def along(x):
            return function(x, axis=0)

        return jax.jit(lambda x: (jax.jacfwd(along)(x), jax.jacrev(along)(x), jax.hessian(along)(x)))(
            X[:, :2]
        )

    for ours, theirs in zip(*map(derivatives, (nonlin.get(name), getattr(jax.nn, name))), strict=True):
        assert_allclose(ours, theirs, atol=2e-6)


@on_jax
def test_a_masked_entry_passes_nothing_either_way():
    import jax

    x, mask = np.float32([1, np.nan, 2, -np.inf]), np.array([True, False, True, True])
    change = np.float32([1, np.nan, 0, np.inf])
    slope = np.e / (1 + np.e) ** 2

    def function(x):
        return nonlin.softmax(x, where=mask)

    for found in (jax.jvp(function, (x,), (change,))[1], jax.vjp(function, x)[1](change)[0]):
        assert_allclose(found, [slope, 0, -slope, 0], rtol=1e-6)


@on_jax
def test_parameters_are_mapped_and_differentiated():
    import jax

    @jax.jit
    def ours(x, beta):
        return jax.grad(lambda b: jax.vmap(lambda r, b: nonlin.swish(r, beta=b))(x, b).sum())(beta)

    @settings(max_examples=25, derandomize=True, deadline=None, database=None)  # No conftest runs here.
    @given(*(arrays(np.float32, shape, elements=st.floats(-8, 8, width=32)) for shape in ((3, 5), 3)))
    def check(x, beta):
        wide = x.astype(float)
        exact = (wide**2 / (4 * np.cosh(wide * beta[:, None] / 2) ** 2)).sum(1)
        assert_allclose(ours(x, beta), exact, rtol=2e-5, atol=1e-30)

    check()


@on_jax
def test_the_gradient_for_a_temperature_survives_an_excluded_entry():
    import jax

    def first(tau, x):
        return nonlin.gumbel_softmax(x, tau=tau, rng=3)[0]

    x = jax.numpy.array([0.5, 1.0, -np.inf])
    assert_allclose(jax.grad(first)(2.0, x), (first(2.01, x) - first(1.99, x)) / 0.02, rtol=2e-3)


@on_jax
def test_kinks_and_surrogates():
    import jax

    assert jax.grad(nonlin.relu)(0.0) == 0
    assert jax.grad(nonlin.relu.with_params(subgradient=0.25))(0.0) == 0.25
    assert jax.value_and_grad(nonlin.step.with_surrogate(nonlin.sigmoid))(0.0) == (1, 0.25)


@on_jax
def test_dtypes_follow_jax():
    import jax
    import jax.numpy as jnp

    for x64 in (False, True):
        with jax.enable_x64(x64):
            for x in (jnp.asarray(1.0), jnp.ones(2, "float32"), jnp.ones(2, "bfloat16"), jnp.ones(2, float)):
                assert jax.typeof(nonlin.swish(x, beta=np.float64([2]).reshape(()))) == jax.typeof(x)
                assert jax.typeof(nonlin.silu.gated(x, 2.0)) == jax.typeof(x)
            assert (
                nonlin.relu(jnp.arange(3)).dtype == nonlin.relu(jnp.array([True])).dtype == jnp.ones(1).dtype
            )
    assert nonlin.silu.gated(jnp.ones(2, "float16"), jnp.ones(2, "bfloat16")).dtype == "float32"
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        slope = jax.grad(lambda b: nonlin.swish(jnp.ones((2, 3), "float16"), beta=b).sum())(jnp.zeros(3))
    assert_array_equal(slope, [0.5] * 3)
    with jax.disable_jit():
        assert nonlin.leaky_relu(jnp.array(-2.0), negative_slope=0.5) == -1


@on_jax
def test_arrays_broadcast_and_gradients_are_summed_back():
    import jax.numpy as jnp

    grad, gate, up = X, X[:1], X[:, :1]
    found = nonlin.silu.gated_backward(*map(jnp.asarray, (grad, gate, up)))
    for ours, on_numpy in zip(found, nonlin.silu.gated_backward(grad, gate, up), strict=True):
        assert_allclose(ours, on_numpy, rtol=1e-4, strict=True)
    assert_allclose(
        nonlin.logsumexp.backward(2.0, jnp.asarray(X), axis=0), 2 * nonlin.softmax(X, 0), rtol=1e-5
    )


@pytest.mark.parametrize("name", ["swish", "softmax", "logsumexp", "identity"])
@on_jax
def test_sharding(name):
    import jax
    from jax.sharding import AxisType, NamedSharding, PartitionSpec

    function, rows = nonlin.get(name), PartitionSpec("rows")

    def both(x):
        y, pull_back = jax.vjp(function, x)
        return y, pull_back(y)[0]

    value = function(X)
    for kind in (AxisType.Auto, AxisType.Explicit):
        mesh = jax.make_mesh((2,), ("rows",), (kind,))
        x = jax.device_put(X, NamedSharding(mesh, rows))
        with jax.set_mesh(mesh):
            for staged in (both, jax.shard_map(both, in_specs=rows, out_specs=rows)):
                for found, exact in zip(
                    jax.jit(staged)(x), (value, function.backward(value, X)), strict=True
                ):
                    assert found.sharding.spec[0] == "rows"
                    assert_allclose(found, exact, atol=1e-5)


@on_jax
def test_a_parameter_that_devices_share_gets_the_whole_gradient():
    import jax
    from jax.sharding import AxisType, NamedSharding, PartitionSpec

    rows, beta = PartitionSpec("rows"), np.linspace(0.5, 2, 6, dtype=np.float32)

    def swish(x, beta):
        return nonlin.swish(x, beta=beta)

    for kind in (AxisType.Auto, AxisType.Explicit):
        mesh = jax.make_mesh((2,), ("rows",), (kind,))
        x = jax.device_put(X, NamedSharding(mesh, rows))
        with jax.set_mesh(mesh):
            for f in (swish, jax.shard_map(swish, in_specs=(rows, PartitionSpec()), out_specs=rows)):
                found = jax.jit(jax.grad(lambda beta, x, f=f: f(x, beta).sum()))(beta, x)
                assert_allclose(found, nonlin.swish.backward(1.0, X, beta=beta, wrt="beta"), rtol=1e-5)


@on_jax
def test_export_for_any_size_and_platform():
    import jax
    from jax import export

    def model(x):
        return nonlin.softmax(nonlin.swiglu(nonlin.mish(x)))

    spec = jax.ShapeDtypeStruct(export.symbolic_shape("rows, 2 * half"), "float32")
    exported = export.export(jax.jit(model), platforms=("cpu", "cuda", "tpu"))(spec)
    loaded = export.deserialize(exported.serialize(vjp_order=1))
    assert "custom_call" not in exported.mlir_module().replace("custom_call @shape_assertion", "")
    assert_allclose(loaded.call(X), model(X), rtol=1e-4)
    slopes = [jax.grad(lambda x, f=f: f(x)[0, 0])(X) for f in (loaded.call, model)]
    assert_allclose(*slopes, atol=1e-6)


@on_jax
def test_the_forms_for_other_devices_agree():
    import jax

    for function in (nonlin.mish, nonlin.gelu, nonlin.log_sigmoid):
        exported = jax.export.export(jax.jit(function.value_and_derivative), platforms=("cpu", "cuda"))(X)
        assert "stablehlo.exponential" in exported.mlir_module()
        assert_allclose(exported.call(X), function.value_and_derivative(X), rtol=2e-5)


@on_jax
def test_a_random_function_never_repeats_a_draw_unasked():
    import jax

    x, draw = -jax.numpy.ones(8), nonlin.rrelu.with_params(training=True)
    assert (draw(x) != draw(x)).any()
    for key in (jax.random.key(5), jax.random.PRNGKey(5), 5):
        assert_array_equal(jax.jit(lambda x, key: draw(x, rng=key))(x, key), draw(x, rng=5))
    for staged in (lambda: jax.jit(draw)(x), lambda: jax.vmap(draw)(x), jax.jit(lambda: draw(x))):
        with pytest.raises(ValueError, match="pass rng="):
            staged()


@on_jax
def test_bad_arguments_are_named():
    import jax.numpy as jnp

    x = jnp.ones((2, 3))
    for error, message, call in [
        (TypeError, "x must be real", lambda: nonlin.mish(x * 1j)),
        (TypeError, "beta must be real", lambda: nonlin.swish(x, beta=x * 1j)),
        (TypeError, "out=", lambda: nonlin.mish(x, out=x)),
        (TypeError, "boolean mask", lambda: nonlin.softmax(x, where=x)),
        (TypeError, "rng must be", lambda: nonlin.gumbel_softmax(x, rng="one")),
        (ValueError, r"beta has shape \(2, 2, 3\)", lambda: nonlin.swish(x, beta=jnp.ones((2, 2, 3)))),
        (ValueError, "do not broadcast", lambda: nonlin.silu.gated(x, x.T)),
        (ValueError, "out of bounds", lambda: nonlin.softmax(x, axis=2)),
        (ValueError, "two halves", lambda: nonlin.glu(x)),
    ]:
        with pytest.raises(error, match=message):
            call()


@on_jax
def test_the_manual_page():
    page = run_page("jax.md")
    assert page["d_beta"] == pytest.approx(
        nonlin.swish.backward(1.0, np.array(page["x"]), beta=1.5, wrt="beta")
    )
    assert page["grads"]["layers"][0]["kernel"][...].all()


@on_jax
def test_an_equal_activation_as_a_static_argument_is_not_traced_again():
    import jax

    traced = []
    run = jax.jit(lambda f, x: traced.append(f) or f(x), static_argnums=0)
    for beta in 2, 2.0, np.float32(2), 3:
        assert run(nonlin.swish.with_params(beta=beta), 1.0) == pytest.approx(1 / (1 + np.exp(-beta)))
    assert len(traced) == 2
