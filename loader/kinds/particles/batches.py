"""The batches of particles, and building them from a chunk."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from loader.errors import DataError
from loader.fields.batch import Batch, Request
from loader.fields.block import FEATURES, IDS, Block, offsets_of
from loader.fields.limits import check_batch_bytes
from loader.jit import copy_run, kernel
from loader.kind import Settings
from loader.kinds.particles.features import POINTS, VECTORS

JET_FEATURES = "jet_features"


class ParticleBatch(Batch):
    """B jets, each with its particles hardest first in P slots: the longest jet's, or `max_particles`.

    Attributes:
        features: float32 (B, P, F), 0 in padding, like the next two.
        vectors: float32 (B, P, 4): px, py, pz, E.
        points: float32 (B, P, 2): deta and dphi from the jet's axis.
        particle_mask: bool (B, P), true for real particles.
        jet_features: float32 (B, K), 0 in a filler row; `None` without `jet_features`.
    """

    features: torch.Tensor
    vectors: torch.Tensor
    points: torch.Tensor
    particle_mask: torch.Tensor
    jet_features: torch.Tensor | None = None


class PackedParticleBatch(Batch):
    """The n particles of B jets, jet after jet and hardest first.

    Attributes:
        features, vectors, points: float32 (n, F), (n, 4) and (n, 2), as in a `ParticleBatch`.
        offsets: int64 (B + 1,). Jet i has the rows from `offsets[i]` up to `offsets[i + 1]`.
        jet_index: int64 (n,), each particle's jet.
        jet_features: float32 (B, K), 0 in a filler row; `None` without `jet_features`.
    """

    features: torch.Tensor
    vectors: torch.Tensor
    points: torch.Tensor
    offsets: torch.Tensor
    jet_index: torch.Tensor
    jet_features: torch.Tensor | None = None


class Builder:
    """Builds one loader's batches, on any thread. `place` names an example by its id, for errors."""

    def __init__(self, settings: Settings, most: int | None, place: Callable[[int], str]) -> None:
        self._layout, self._place = settings.layout, place
        self._like: Any = settings.like
        self._slots = most if settings.layout == "fixed" else None
        if self._like is not None:
            if not isinstance(self._like, ParticleBatch):
                raise ValueError(f"like must be a batch of particles, not {self._like!r}")
            self._slots = self._like.particle_mask.shape[1]
        elif settings.layout == "fixed" and most is None:
            raise ValueError('layout="fixed" needs a number of slots: open the Particles with max_particles=')

    def __call__(self, chunk: Block, request: Request) -> Batch:
        rows, size, offsets = request.rows[: request.real], len(request.rows), chunk[FEATURES].offsets
        starts, counts = np.zeros(size, np.int64), np.zeros(size, np.int64)
        starts[: len(rows)], counts[: len(rows)] = offsets[rows], offsets[rows + 1] - offsets[rows]
        sources = {name: chunk[name].values for name in (FEATURES, VECTORS, POINTS)}
        fields: dict[str, np.ndarray] = {}
        shape: tuple[int, ...]
        if self._layout == "packed":
            places = fields["offsets"] = offsets_of(counts)
            shape = (int(places[-1]),)
            fields["jet_index"] = np.repeat(np.arange(size), counts)
        else:
            shape = (size, self._slots or max(int(counts.max()), 1))
            self._check(chunk, request, counts, shape[1], sum(a.shape[1] * 4 for a in sources.values()) + 1)
            places = np.arange(size + 1) * shape[1]
            fields["particle_mask"] = request.empty(shape, np.bool_)
            _mark(counts, fields["particle_mask"])
        for name, source in sources.items():
            out = fields[name] = request.empty((*shape, source.shape[1]), np.float32)
            _fill(source.reshape(-1), source.shape[1], starts, counts, places, out.reshape(-1))
        if JET_FEATURES in chunk:
            fields[JET_FEATURES] = chunk[JET_FEATURES].take(request.rows, 0)
            fields[JET_FEATURES][request.real :] = 0
        return (PackedParticleBatch if self._layout == "packed" else ParticleBatch)(**fields)

    def _check(self, chunk: Block, request: Request, counts: np.ndarray, slots: int, slot_bytes: int) -> None:
        def longest() -> str:
            return self._place(chunk[IDS][request.rows[counts.argmax()]])

        if self._like is not None:
            for name in (FEATURES, JET_FEATURES):
                entry, theirs = chunk.get(name), getattr(self._like, name)
                ours = 0 if entry is None else (entry.values if name == FEATURES else entry).shape[1]
                if ours != (width := 0 if theirs is None else theirs.shape[-1]):
                    raise DataError(f"the jets do not fit like=: they have {ours} {name}, and it has {width}")
            if counts.max() > slots:
                raise DataError(
                    f"{longest()}: the jet does not fit like=: it has {counts.max():,} particles, for "
                    f"{slots:,} slots. To keep the hardest, open the Particles with max_particles={slots}."
                )
        check_batch_bytes(
            len(counts) * slots * slot_bytes,
            lambda: ("" if self._slots else f"{longest()}: ") + f"a batch with {slots:,} slots a jet",
            'Use layout="packed", or a smaller max_particles or batch_size.',
        )


@kernel
def _fill(
    source: np.ndarray,
    width: int,
    starts: np.ndarray,
    counts: np.ndarray,
    places: np.ndarray,
    out: np.ndarray,
) -> None:
    """Copy each jet's rows to its place, and put zeros from there to the next place."""
    for jet in range(len(counts)):
        copy_run(out, places[jet] * width, source, starts[jet] * width, counts[jet] * width)
        for i in range(np.uintp((places[jet] + counts[jet]) * width), np.uintp(places[jet + 1] * width)):
            out[i] = 0


@kernel
def _mark(counts: np.ndarray, mask: np.ndarray) -> None:
    for jet in range(len(counts)):
        for i in range(mask.shape[1]):
            mask[jet, i] = i < counts[jet]
