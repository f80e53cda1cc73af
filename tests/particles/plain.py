"""Plain formulas for what the kernels compute, and jets to try them on."""

import numpy as np

from tests.trees.plain import jet_table, random_particles

COUNT = 120
JETS = random_particles(7, COUNT, 40, spread=0.25)


def polar(momenta):
    """pT, eta and phi."""
    px, py, pz = np.asarray(momenta, np.float64).T[:3]
    return np.hypot(px, py), np.arcsinh(pz / np.hypot(px, py)), np.arctan2(py, px)


def wrapped(angle):
    return (angle + np.pi) % (2 * np.pi) - np.pi


def hardest_first(momenta):
    return np.argsort(-polar(momenta)[0], kind="stable")


def kinematic(momenta):
    """The seven features, in the order given."""
    momenta = np.asarray(momenta, np.float64)
    (pt, eta, phi), (jet_pt, jet_eta, jet_phi) = polar(momenta), polar(momenta.sum(axis=0))
    deta, dphi = (eta - jet_eta) * np.sign(jet_eta), wrapped(phi - jet_phi)
    energy = momenta[:, 3]
    raw = np.c_[np.log(np.c_[pt, energy, pt / jet_pt, energy / energy.sum()]), np.hypot(deta, dphi)]
    return np.c_[np.clip((raw - [1.7, 2, -4.7, -4.7, 0.2]) * [0.7, 0.7, 0.7, 0.7, 4], -5, 5), deta, dphi]


def table(jets=JETS, **columns):
    """Each particle's `part_number` is its place in its list."""
    numbers = [np.arange(len(jet)) for jet in jets]
    return jet_table(jets, label=np.arange(len(jets)) % 2, part_number=numbers, **columns)


def runs(batch, field):
    """A field's rows for each real jet, in any layout."""
    values = getattr(batch, field).numpy()
    if batch.layout == "packed":
        return np.split(values, batch.offsets[1:-1])[: int(batch.mask.sum())]
    return [
        jet[real] for jet, real in zip(values[batch.mask.numpy()], batch.particle_mask.numpy(), strict=False)
    ]


def delivered(batches, field="vectors"):
    """(id, rows) for each jet of one loop."""
    return [pair for batch in batches for pair in zip(batch.ids.tolist(), runs(batch, field), strict=False)]
