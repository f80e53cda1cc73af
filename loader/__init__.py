"""level-loader: batches for PyTorch, built in the background, with no example lost or repeated."""

from loader import moved as _moved
from loader.batch_loader import BatchLoader
from loader.columns.items.description import Collection, Edges
from loader.dataset import Dataset
from loader.errors import DataError
from loader.fields.batch import Batch, Request
from loader.fields.block import Ragged
from loader.fields.parts import by_size
from loader.fitting import fit_scaler
from loader.kind import Kind, Settings
from loader.kinds.factors.dataset import FactorGraph
from loader.kinds.particles.dataset import Particles
from loader.kinds.series.dataset import GraphSeries
from loader.kinds.tables.challenge import utlc
from loader.kinds.tables.table import Table
from loader.kinds.trees.folding import fold
from loader.kinds.trees.jets import Jets, sample_jets
from loader.kinds.trees.ready import Trees, batch_trees
from loader.predicting import predict
from loader.reopening import reopen
from loader.replay import graphed
from loader.scaling import Scaler

_moved.register()

__version__ = "0.3.0"

__all__ = [
    "Batch",
    "BatchLoader",
    "Collection",
    "DataError",
    "Dataset",
    "Edges",
    "FactorGraph",
    "GraphSeries",
    "Jets",
    "Kind",
    "Particles",
    "Ragged",
    "Request",
    "Scaler",
    "Settings",
    "Table",
    "Trees",
    "batch_trees",
    "by_size",
    "fit_scaler",
    "fold",
    "graphed",
    "predict",
    "reopen",
    "sample_jets",
    "utlc",
]
