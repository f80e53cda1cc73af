"""A whole small view as one batch, in the caller."""

from concurrent.futures import Future
from functools import partial

import torch

from loader.engine import chunks
from loader.engine.batch import Batch
from loader.engine.device import Transfer
from loader.engine.kind import Scaling, Settings
from loader.engine.pool import Pool
from loader.engine.producer import Producer
from loader.engine.selection import Selection
from loader.engine.stats import Stats


def single_batch(selection: Selection, layout: str, scaler: Scaling | None, like: Batch | None) -> Batch:
    size = len(selection) if like is None else len(like.ids)
    if not 0 < len(selection) <= size:
        raise ValueError(f"{len(selection):,} examples do not make a batch of {size:,} rows")
    sample = partial(chunks.sample, selection, 0)
    settings = Settings(layout if like is None else "fixed", size, scaler, 0, False, sample, like)
    plan = chunks.plan_for(selection, batch_size=size, chunk_size=size, shuffle=False)
    producer = Producer(selection, plan, settings, Pool(0), Transfer(torch.device("cpu")), Stats())
    return next(producer.bursts((0, 0), 1, Future.result))[0].batch
