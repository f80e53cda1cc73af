"""level-loader: batches for PyTorch, built in the background, with no example lost or repeated."""

from loader.batch_loader import BatchLoader
from loader.dataset import Dataset
from loader.engine.batch import Batch
from loader.engine.block import Ragged
from loader.engine.kind import Kind, Request, Settings
from loader.errors import DataError
from loader.factors.dataset import FactorGraph
from loader.fitting import fit_scaler
from loader.particles.dataset import Particles
from loader.replay import graphed
from loader.scaling import Scaler
from loader.series.dataset import GraphSeries
from loader.tables.challenge import utlc
from loader.tables.table import Table
from loader.trees.folding import fold
from loader.trees.jets import Jets, sample_jets
from loader.trees.ready import Trees, batch_trees

__version__ = "0.2.0"

__all__ = [
    "Batch",
    "BatchLoader",
    "DataError",
    "Dataset",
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
    "fit_scaler",
    "fold",
    "graphed",
    "sample_jets",
    "utlc",
]
