"""The modules that earlier releases named when a batch was pickled, as `torch.save` does."""

import sys
from importlib import import_module
from types import ModuleType

import torch

from loader.fields.batch import Batch

_MOVED = {
    "loader.engine.batch": "loader.fields.batch",
    "loader.factors.batches": "loader.kinds.factors.batches",
    "loader.particles.batches": "loader.kinds.particles.batches",
    "loader.series.batch": "loader.kinds.series.batch",
    "loader.tables.batches": "loader.kinds.tables.batches",
    "loader.trees.batches": "loader.kinds.trees.batches",
}


def register() -> None:
    """Let `pickle`, and `torch.load` with `weights_only`, find each batch class under its old name."""
    for old, new in _MOVED.items():
        package = old.rpartition(".")[0]
        sys.modules[package] = ModuleType(package)
        sys.modules[package].__path__ = []
        module = sys.modules[old] = import_module(new)
        classes = (cls for cls in vars(module).values() if isinstance(cls, type) and issubclass(cls, Batch))
        torch.serialization.add_safe_globals([(cls, f"{old}.{cls.__name__}") for cls in classes])
