"""Samples, targets and weights, checked as scikit-learn checks them."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from sklearn.base import is_classifier
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data

from nonlin.adapters.numpy.arguments import Array, DType

_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
# A dot product is the quickest test for NaN and infinity. For a longer one OpenBLAS would wake its threads,
# which then spin beside nonlin's.
_LONGEST_DOT = 10_000


class Data(NamedTuple):
    X: Any  # A C-ordered array, or a CSR matrix.
    targets: Array  # A row for each sample.
    sample_weight: Array | None


def dtype_of(coefs: Sequence[Any]) -> DType:
    """The dtype that a network computes in. Weights that were set by hand may be integers or lists."""
    return _FLOAT32 if getattr(coefs[0], "dtype", _FLOAT64) == _FLOAT32 else _FLOAT64


def checked_samples(estimator: Any, X: Any) -> Any:
    """Check the samples for a prediction."""
    if not estimator.__sklearn_is_fitted__():
        check_is_fitted(estimator)
    if _plainly_valid(estimator, X):
        return X
    return validate_data(estimator, X, accept_sparse="csr", reset=False)


def checked_examples(estimator: Any, X: Any, y: Any) -> tuple[Any, Any]:
    """Check X and y for training. Once an estimator is fitted, X takes the dtype of its weights."""
    fitted = estimator.__sklearn_is_fitted__()
    if (
        fitted
        and _plainly_valid(estimator, X)
        and X.dtype == dtype_of(estimator.coefs_)
        and _plain_targets(y, X)
    ):
        return X if scipy.sparse.issparse(X) else np.ascontiguousarray(X), y
    X, y = validate_data(
        estimator,
        X,
        y,
        reset=not fitted,
        accept_sparse="csr",
        dtype=dtype_of(estimator.coefs_) if fitted else (np.float64, np.float32),
        order="C",
        multi_output=True,
        y_numeric=not is_classifier(estimator),
    )
    return X, column_or_1d(y, warn=True) if y.ndim == 2 and y.shape[1] == 1 else y


def _plainly_valid(estimator: Any, X: Any) -> bool:
    """Whether X can skip scikit-learn's validation, which takes longer than a small prediction does."""
    if type(X) not in (np.ndarray, scipy.sparse.csr_array, scipy.sparse.csr_matrix):
        return False
    values = X if type(X) is np.ndarray else X.data
    return bool(
        X.dtype.char in "fd"
        and X.shape[1:] == (len(estimator.coefs_[0]),)
        and X.shape[0]
        and not hasattr(estimator, "feature_names_in_")
        and values.flags.forc
        and is_plainly_finite(values)
    )


def is_plainly_finite(values: Array) -> bool:
    """False for NaN and infinity, but also for numbers whose squares overflow."""
    flat = values.ravel("K")
    if flat.size <= _LONGEST_DOT:
        return math.isfinite(np.vdot(flat, flat))
    return all(is_plainly_finite(flat[at : at + _LONGEST_DOT]) for at in range(0, flat.size, _LONGEST_DOT))


def _plain_targets(y: Any, X: Any) -> bool:
    plain = type(y) is np.ndarray and y.shape == X.shape[:1] and y.dtype.kind in "biuf"
    return bool(plain and np.isfinite(y).all())


def checked_weights(given: Any, samples: int, dtype: DType) -> Array:
    weights: Array = check_array(
        np.full(samples, given) if np.isscalar(given) else given,
        ensure_2d=False,
        dtype=dtype,
        order="C",
        input_name="sample_weight",
    )
    if weights.shape != (samples,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but there are {samples} samples")
    if not weights.sum() > 0:
        raise ValueError("sample_weight must sum to more than zero")
    return weights
