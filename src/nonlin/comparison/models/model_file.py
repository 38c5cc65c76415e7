"""The file of a trained MLP: a zip archive of one JSON document and NumPy arrays, with no pickle or code."""

import dataclasses
import io
import json
import os
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import nonlin
from nonlin.comparison.files import as_record, replacing
from nonlin.comparison.models import output_layer
from nonlin.comparison.models.predictor import Encoding
from nonlin.comparison.models.stored_activation import StoredActivation
from nonlin.network import Network

FORMAT = 1
_DOCUMENT = "model.json"


@dataclass(frozen=True)
class _Document:
    format: int
    made_by: str
    encoding: Encoding
    activations: list[StoredActivation]  # One for each layer.


def _entry(layer: int, part: str) -> str:
    return f"layer{layer}/{part}.npy"


def is_model_file(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return _DOCUMENT in archive.namelist()
    except zipfile.BadZipFile:
        return False


def write(path: str | os.PathLike[str], encoding: Encoding, network: Network) -> None:
    """`network` is as it was trained. Nothing is written unless `read` would accept it."""
    try:
        content = _packed(encoding, network)
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            _contents(archive, len(content))
    except ValueError as error:
        raise ValueError(f"the model cannot be saved, so {path} is unchanged: {error}") from error
    with replacing(path) as file:
        file.write(content)


def _packed(encoding: Encoding, network: Network) -> bytes:
    activations = [StoredActivation.of(layer.activation) for layer in network.layers]
    document = _Document(FORMAT, f"nonlin {nonlin.__version__}", encoding, activations)
    # A bare ZipInfo has a fixed date, so the same model always gives the same bytes.
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive, np.errstate(over="ignore"):
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), json.dumps(dataclasses.asdict(document)))
        for index, layer in enumerate(network.layers):
            if layer.bias is None:
                raise ValueError(f"layer {index} has no bias: give it one of zeros")
            for part in ("weight", "bias"):
                with archive.open(zipfile.ZipInfo(_entry(index, part)), "w", force_zip64=True) as entry:
                    np.save(entry, np.asarray(getattr(layer, part), "<f4"), allow_pickle=False)
    return file.getvalue()


def read(path: str | os.PathLike[str]) -> tuple[Encoding, Network]:
    """The archive's checksums find damage, and the types of `_Document` anything else that is wrong."""
    with open(os.path.expanduser(path), "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return _contents(archive, os.fstat(file.fileno()).st_size)
        except _LaterFormat as error:
            raise ValueError(
                f"{path} has format {error}, but this nonlin reads {FORMAT}: upgrade nonlin"
            ) from None
        # The zip, JSON and array readers and the compiler each have their own kinds of error.
        except Exception as error:
            reason = " ".join(str(error).split())[:200] or type(error).__name__
            raise ValueError(f"{path} is damaged, or is not a model that nonlin saved ({reason})") from error


class _LaterFormat(Exception):
    pass


def _contents(archive: zipfile.ZipFile, size: int) -> tuple[Encoding, Network]:
    entries = archive.infolist()
    if any(entry.compress_type for entry in entries) or sum(entry.file_size for entry in entries) > size:
        raise ValueError("its entries are compressed, and so could be of any size")
    content = json.loads(archive.read(_DOCUMENT))
    if content["format"] > FORMAT:
        raise _LaterFormat(content["format"])
    document = as_record(_Document, content)
    layers = [
        (_array(archive, _entry(index, "weight")), _array(archive, _entry(index, "bias")), stored.restored())
        for index, stored in enumerate(document.activations)
    ]
    _check_fits(document.encoding, network := Network(layers))
    return document.encoding, network


def _array(archive: zipfile.ZipFile, name: str) -> Any:
    array = np.load(io.BytesIO(archive.read(name)), allow_pickle=False)
    if array.dtype != "<f4" or not np.isfinite(array).all():
        raise ValueError(f"{name} does not hold finite float32 numbers")
    return array.astype(np.float32, copy=False)


def _check_fits(encoding: Encoding, network: Network) -> None:
    """Sends one row all the way through, so that a file whose parts disagree fails now."""
    schema, preparation = encoding.schema, encoding.preparation
    inputs = network.layers[0].weight.shape[1]
    if schema.image_shape and np.prod(schema.image_shape, dtype=float) != inputs:
        raise ValueError("its images do not fit its network")
    output_layer.check_fits(network.layers[-1], encoding)
    row = np.zeros((1, *(schema.image_shape or [len(schema.features)])))
    network(preparation.inputs(row).reshape(1, -1))
    scalings = [preparation.numbers, *[preparation.target] * (not schema.classes)]
    if (
        (preparation.target is None) != bool(schema.classes)
        or [feature.kind == "category" for feature in schema.features]
        != list(map(bool, preparation.categories))
        or not all(
            one and np.isfinite([one.centres, one.spreads]).all() and min(one.spreads, default=1) > 0
            for one in scalings
        )
    ):
        raise ValueError("its columns and classes do not fit its network")
