"""Two small transformers over sets: one for padded particles with pair features, and one for packed items."""

import torch
from torch import nn
from torch.nn import functional

WIDTH, HEADS, DEPTH = 32, 4, 2
# A jet's particles are summed and divided by this. Unlike a mean, that keeps their number visible.
POOL_SCALE = 16


class Block(nn.Module):
    """Pre-norm self-attention. `attend` takes queries, keys and values of (..., items, heads, width)."""

    def __init__(self):
        super().__init__()
        self.inputs = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.output = nn.Linear(WIDTH, WIDTH)
        self.feed = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 2 * WIDTH), nn.GELU(), nn.Linear(2 * WIDTH, WIDTH)
        )

    def forward(self, items, attend):
        attended = attend(*self.inputs(items).unflatten(-1, (3, HEADS, -1)).unbind(-3))
        items = items + self.output(attended.flatten(-2))
        return items + self.feed(items)


def masked_attention(mask):
    """`mask` is Boolean or a bias, and broadcasts to (..., heads, items, items)."""

    def attend(*parts):
        query, key, value = (part.transpose(-2, -3) for part in parts)
        return functional.scaled_dot_product_attention(query, key, value, mask).transpose(-2, -3)

    return attend


def pair_features(batch):
    """The logarithms of each pair's distance, kt, momentum share and mass, as (B, P, P, 4)."""
    pt = batch.vectors[..., :2].norm(dim=-1)
    eta, phi = (part[:, :, None] - part[:, None] for part in batch.points.unbind(-1))
    log_distance = (eta.square() + phi.square() + 1e-6).log() / 2
    log_pt = (pt + 1e-3).log()
    softer = torch.minimum(log_pt[:, :, None], log_pt[:, None])
    log_share = softer - (pt[:, :, None] + pt[:, None] + 2e-3).log()
    log_mass = (log_pt[:, :, None] + log_pt[:, None]) / 2 + log_distance  # Massless, at small angles.
    return torch.stack([log_distance, softer + log_distance, log_share, log_mass], dim=-1) / 3  # Of order 1.


class PairTransformer(nn.Module):
    """Attention between particles, biased by their pair features as in the Particle Transformer.

    Its cost grows with the square of the slots, so padding is costly. `norm` makes the layer that normalises
    the embedded particles.
    """

    def __init__(self, features, norm=nn.LayerNorm):
        super().__init__()
        self.embed = nn.Sequential(
            nn.Linear(features, WIDTH), norm(WIDTH), nn.GELU(), nn.Linear(WIDTH, WIDTH)
        )
        self.pairs = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, HEADS))
        self.blocks = nn.ModuleList(Block() for _ in range(DEPTH))
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 1))

    def forward(self, batch):
        mask = batch.particle_mask
        # A finite bias keeps NaN out of a filler row, which has no particle to attend to.
        bias = self.pairs(pair_features(batch)).permute(0, 3, 1, 2) - 1e4 * ~mask[:, None, None]
        particles = self.embed(batch.features.flatten(0, 1)).unflatten(0, mask.shape)
        for block in self.blocks:
            particles = block(particles, masked_attention(bias))
        return self.head((particles * mask[..., None]).sum(dim=1) / POOL_SCALE).squeeze(1)


def varlen_attention(packed):
    """Flash attention within each example, which needs a GPU and half precision."""
    from torch.nn.attention.varlen import varlen_attn

    def attend(*parts):
        bounds, longest = packed.cu_seqlens, packed.longest
        return varlen_attn(*(part.bfloat16() for part in parts), bounds, bounds, longest, longest).float()

    return attend


def block_diagonal_attention(packed):
    """The same anywhere, at a cost that grows with the square of all the batch's items."""
    places = torch.arange(len(packed.features), device=packed.offsets.device)
    owners = torch.bucketize(places, packed.offsets, right=True)
    return masked_attention(owners[:, None] == owners)


class PackedTransformer(nn.Module):
    """Attention over packed particles. The filler row owns the filler particles, so no mask is needed."""

    def __init__(self, features):
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(features, WIDTH), nn.GELU(), nn.Linear(WIDTH, WIDTH))
        self.blocks = nn.ModuleList(Block() for _ in range(DEPTH))
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 1))

    def forward(self, batch):
        attend = (varlen_attention if batch.features.is_cuda else block_diagonal_attention)(batch)
        particles = self.embed(batch.features)
        for block in self.blocks:
            particles = block(particles, attend)
        jets = particles.new_zeros(len(batch.ids), WIDTH).index_add(0, batch.jet_index, particles)
        return self.head(jets / POOL_SCALE).squeeze(1)
