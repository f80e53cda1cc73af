"""Turns a program's results into plain data that does not depend on the version of `loader`."""

import numpy as np
import scipy.sparse
import torch
from torch.utils import _pytree as pytree

import loader
from tests.compare.differences import Array


def fields_of(value, path=""):
    """Yield (path, plain value) for everything in `value`."""
    if isinstance(value, torch.Tensor):
        yield from _tensor(value, path)
    elif isinstance(value, np.ndarray | np.generic):
        yield path, _array(np.asarray(value), type(value).__name__ if np.ndim(value) else "numpy")
    elif value is None or isinstance(value, bool | int | float | str | bytes):
        yield path, repr(value)
    elif isinstance(value, loader.Batch):
        yield from _batch(value, path)
    elif isinstance(value, loader.Scaler):
        yield from _attributes(value, ["center", "scale", "names"], path)
    elif scipy.sparse.issparse(value):
        yield path, _array(value.toarray(), type(value).__name__)
    elif isinstance(value, dict):
        yield f"{path}<keys>", repr(list(value))
        for key, item in value.items():
            yield from fields_of(item, f"{path}[{key!r}]")
    elif isinstance(value, list | tuple):
        yield f"{path}<length>", f"{type(value).__name__} of {len(value)}"
        for index, item in enumerate(value):
            yield from fields_of(item, f"{path}[{index}]")
    else:
        yield path, repr(value)


def _array(array, container):
    if array.dtype.kind in "OUSTV":
        return Array(container, str(array.dtype), array.shape, repr(array.tolist()))
    return Array(container, str(array.dtype), array.shape, array.tobytes())


def _tensor(tensor, path):
    if tensor.layout != torch.strided:
        yield path, _array(tensor.to_dense().numpy(), f"{tensor.layout} tensor")
    else:
        yield path, _array(tensor.numpy(), "tensor" if tensor.is_contiguous() else "strided tensor")


def _attributes(value, names, path):
    for name in names:
        member = getattr(value, name, _attributes)
        if not callable(member):
            yield from fields_of(member, f"{path}.{name}")


def _batch(batch, path):
    yield f"{path}<class>", type(batch).__name__
    yield from _attributes(batch, [name for name in dir(batch) if not name.startswith("_")], path)
    leaves, structure = pytree.tree_flatten_with_path(batch)
    if not structure.is_leaf():
        names = [pytree.keystr(keys) for keys, _ in leaves]
        yield f"{path}<pytree>", f"{names} {pytree.treespec_dumps(structure)}"
