"""Programs on `Jets` and `Particles`, which open the same files."""

from typing import NamedTuple

from tests.compare.programs.tables import CONTAINERS
from tests.compare.programs.usage import LAYOUTS, Traits, use
from tests.compare.programs.writer import Code, call, source_of


class Source(NamedTuple):
    """`number` is a per-jet column, beside which there are "w" and "event"."""

    path: object
    options: tuple = ()
    number: str | None = "x"
    charge: bool = True
    recent: bool = False


EVENTS = (("jets", "Jet"), ("particles", "Cand"), ("label", "Jet_label"))
INDEXED = (*EVENTS, ("index", "JetCand"))
POLAR = {"pt": "Cand_pt", "eta": "Cand_eta", "phi": "Cand_phi"}
SOURCES = [
    *(Source(f"jets/lists/{name}") for name in CONTAINERS.split()),
    Source("jets/polar.parquet"),
    Source("jets/named.parquet", (("columns", POLAR),), charge=False),
    Source("jets/named.parquet", (("particles", "Cand"),), recent=True),
    Source("jets/parts"),
    Source({"jets/parts/0.parquet": 1, "jets/lists/ttree.root": 0}),
    Source("jets/jetclass.root"),
    Source("jets/jetclass.parquet"),
    Source("jets/reference.h5", charge=False),
    Source("jets/reference.parquet", charge=False),
    Source("jets/energyflow.npz", number=None),
    Source("jets/atlas.h5", number=None, charge=False, recent=True),
    Source("jets/flavour.h5", (("label", "jets/label"),), recent=True),
    Source({"jets/jetnet.h5": 1}, number=None, charge=False, recent=True),
    Source("jets/nested.parquet", EVENTS, "Jet_x", recent=True),
    *(
        Source(f"jets/events/{name}", INDEXED, "Jet_x", recent=True)
        for name in ("rows.parquet", "ttree.root", "rntuple.root", "arrow.memory")
    ),
]
FUNCTIONS = (
    "lambda momenta: np.log1p(np.abs(momenta[:, :3]))",
    "lambda momenta, children: np.where(children[:, 1] >= 0, momenta[children[:, 1], 3], 0)",
)


def _shared(write, source):
    """The keywords and traits that both classes have."""
    write.recent |= source.recent
    options = dict(source.options)
    traits = Traits(classes="energyflow" not in source.path, augments=True)
    if source.number:
        options["weight"] = write.maybe(0.4, "w")
        options["keep"] = write.maybe(0.5, "event", [source.number, "event"])
        traits.number, traits.group = source.number, "event"
        traits.cuts = (f"pc.field({source.number!r}) > -0.6", "pc.field('event') != 3")
        if "jets" in options:
            traits.cuts += ("pc.field('jet_in_event') < 2",)
        if write.recent and write.chance(0.3):
            options |= {"define": {"twice": Code("lambda w: 2 * w")}, "keep": "twice"}
    if "jetclass" not in source.path:
        options["classes"] = write.maybe_recent(0.2, True, ["light", "heavy"])
    return options, traits


def jets(write):
    source = write.in_turn(SOURCES)
    options, traits = _shared(write, source)
    features = ["momentum", "kinematic", "lund", Code(FUNCTIONS[0])]
    features += ["lundnet", Code(FUNCTIONS[1])] * write.recent
    extras = ["charge", ["abs_charge", "charge"]] + [{"charge": "leaf"}] * write.recent
    options |= {
        "algorithm": write.maybe(0.7, "kt", "ca", "antikt"),
        "radius": write.maybe(0.3, 0.4, 1.0),
        "features": write.maybe(0.8, *features),
        "extra": write.maybe(0.4 * source.charge, *extras),
        "soft_drop": write.maybe_recent(0.25, (0.1, 0), (0.2, 1, 0.8)),
        "kt_min": write.maybe_recent(0.2, 1.0),
    }
    traits.store = "Trees"
    if options["features"] == "momentum":
        traits.store_options = ({}, {"features": "lund"})
    use(write, call("loader.Jets", source_of(source.path), **options), traits)


def particles(write):
    source = write.in_turn(SOURCES)
    write.recent = True
    options, traits = _shared(write, source)
    names = ["log_pt", "log_energy", "log_pt_share", "log_energy_share", "delta_r", "deta", "dphi"]
    features = ["kinematic", write.some(names, 4) + ["charge"] * source.charge]
    features += 3 * ["jetclass"] * ("jetclass" in source.path)
    options |= {
        "features": write.maybe(0.85, *features),
        "max_particles": write.maybe(0.7, 1, 5, 9, 20),
        "jet_features": write.maybe(0.5 * bool(source.number), [source.number], ["w", "event"]),
    }
    traits.layouts = LAYOUTS if options["max_particles"] else ("padded", "packed")
    traits.attributes = ("feature_names",)
    traits.store = write.pick("Particles", "Particles", "Particles", "Jets")
    traits.store_options = (
        ({}, {"max_particles": 3}) if traits.store == "Particles" else ({"algorithm": "ca"},)
    )
    use(write, call("loader.Particles", source_of(source.path), **options), traits)
