"""The batches of particles."""

import torch

from loader.fields.items import PARTICLES, Packed, WithCollections


class ParticleBatch(WithCollections):
    """B jets, each with its particles hardest first in P slots: the longest jet's, or `max_particles`.

    Padding is 0, except in `positions`.

    Attributes:
        features: float32 (B, P, F).
        vectors: float32 (B, P, 4), with px, py, pz and E.
        points: float32 (B, P, 2), with deta and dphi from the jet's axis.
        particle_mask: bool (B, P), true for real particles.
        jet_features: float32 (B, K), 0 in a filler row; `None` without `jet_features`.
        positions: int64 (B, P), each particle's place in its stored list, and -1 in padding; `None` unless a
            label or kept column follows the particles.
    """

    features: torch.Tensor
    vectors: torch.Tensor
    points: torch.Tensor
    particle_mask: torch.Tensor
    jet_features: torch.Tensor | None = None
    positions: torch.Tensor | None = None
    _per_particle: tuple[str, ...] = ("features", "vectors", "points", "particle_mask", "positions")

    def _item_masks(self) -> dict[str, torch.Tensor]:
        return {PARTICLES: self.particle_mask, **self._collection_masks()}


class PackedParticleBatch(WithCollections, Packed):
    """The n particles of B jets, jet after jet and hardest first.

    Attributes:
        features: float32 (n, F).
        vectors: float32 (n, 4), with px, py, pz and E.
        points: float32 (n, 2), with deta and dphi from the jet's axis.
        offsets: int64 (B + 1,). Jet i has the rows from `offsets[i]` up to `offsets[i + 1]`.
        jet_index: int64 (n,), each particle's jet.
        particle_mask: bool (n,), false for the filler particles of the last row. Only a fixed shape has it.
        jet_features: float32 (B, K), 0 in a filler row; `None` without `jet_features`.
        positions: int64 (n,), each particle's place in its stored list, and -1 for a filler; `None`
            unless a label or kept column follows the particles.
    """

    features: torch.Tensor
    vectors: torch.Tensor
    points: torch.Tensor
    offsets: torch.Tensor
    jet_index: torch.Tensor
    particle_mask: torch.Tensor
    jet_features: torch.Tensor | None = None
    positions: torch.Tensor | None = None
