"""A fitted model as one .npz file: a JSON header and plain arrays, with no pickle."""

import json
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import fields
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, get_type_hints

import numpy as np
from scipy.sparse import csr_array

from headrace.arrays import Array
from headrace.errors import HeadraceError

_FORMAT = 1
_SPARSE_PARTS = ("data", "indices", "indptr", "shape")
# What zipfile, numpy, scipy and json raise between them for bytes that are not what they expect.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError)
_MISFIT = (KeyError, TypeError, ValueError)


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Replaces the file in one step, so a failure leaves the old one whole."""
    settings = {each.name: getattr(model, each.name) for each in fields(model) if each.init}
    header = {"format": _FORMAT, "model": type(model).__name__, "settings": settings}
    arrays: dict[str, Any] = {"header": json.dumps(header, default=lambda number: number.item())}
    for name in _fitted_fields(type(model)):
        arrays.update(_flattened(name, getattr(model, name)))
    try:
        with TemporaryDirectory(dir=Path(path).parent) as folder:
            np.savez(draft := Path(folder, "model.npz"), **arrays)
            draft.replace(path)
    except OSError as error:
        raise HeadraceError(f"cannot write {path}: {error.strerror}; name another file") from error


def load(kind: Any, path: str | os.PathLike[str]) -> Any:
    try:
        file = Path(path).open("rb")  # noqa: SIM115
    except OSError as error:
        raise HeadraceError(f"cannot read {path}: {error.strerror}; check the path") from error
    try:
        with file, zipfile.ZipFile(file) as archive:
            # numpy reads an array's header before the checksum that would have shown damage.
            if archive.testzip():
                raise zipfile.BadZipFile
            arrays = {
                name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name))
                for name in archive.namelist()
            }
        return _model_from(kind, arrays, path)
    except (*_DAMAGE, *_MISFIT) as error:
        raise HeadraceError(
            f"{path} is damaged, or is no saved Headrace model; fit and save the model again"
        ) from error


def _model_from(kind: Any, arrays: Mapping[str, Array], path: object) -> Any:
    header = json.loads(arrays["header"].item())
    if header["format"] != _FORMAT:
        raise HeadraceError(f"{path} is from another version of Headrace; fit and save it again")
    if header["model"] != kind.__name__:
        raise HeadraceError(
            f"{path} holds the model {header['model']!r}, not {kind.__name__!r}; "
            "load it with the class that saved it"
        )
    model, hints = kind(**header["settings"]), get_type_hints(kind)
    for name in _fitted_fields(kind):
        setattr(model, name, _rebuilt(name, hints[name], arrays))
    return model


def _fitted_fields(kind: Any) -> list[str]:
    return [each.name for each in fields(kind) if not each.init and not each.name.startswith("_")]


def _flattened(name: str, value: Any) -> Iterator[tuple[str, Array]]:
    parts = _SPARSE_PARTS if isinstance(value, csr_array) else getattr(value, "_fields", ())
    for part in parts:
        yield from _flattened(f"{name}.{part}", getattr(value, part))
    if not parts:
        yield name, np.asarray(value)


def _rebuilt(name: str, kind: Any, arrays: Mapping[str, Array]) -> Any:
    if kind is csr_array:
        *parts, shape = (arrays[f"{name}.{part}"] for part in _SPARSE_PARTS)
        matrix = csr_array(tuple(parts), tuple(shape))
        matrix.check_format()
        return matrix
    if hasattr(kind, "_fields"):
        hints = get_type_hints(kind)
        return kind(*(_rebuilt(f"{name}.{part}", hints[part], arrays) for part in kind._fields))
    value = arrays[name]
    return kind(value) if kind in (int, float, bool) else value if value.ndim else value[()]
