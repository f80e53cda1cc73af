"""What a program does with its dataset, whatever the kind: views, scalers, loaders and stored things."""

from dataclasses import dataclass

from tests.compare.programs.writer import Code, call

LAYOUTS = ("padded", "packed", "fixed")
METHODS = ("robust", "zscore", "maxabs")
IMPORT_TWO_WAYS = "from tests.compare.two_ways import *"


@dataclass
class Traits:
    """What a dataset allows."""

    layouts: tuple = LAYOUTS
    methods: tuple = METHODS  # those of `fit_scaler`
    attributes: tuple = ()
    cuts: tuple = ()  # expressions for `where`
    number: str | None = None  # a column for `reweighted`
    group: str | None = None  # a column for `split(by=)`
    classes: bool = False
    store: str | None = None  # the class that opens what `save` writes
    store_options: tuple = ({},)  # keywords for it
    augments: bool = False
    needs_scaler: bool = False
    per_node: bool = False
    few_examples: bool = False  # too few for most views


def use(write, opening, traits):
    """Open a dataset, and put it through a random choice of all that it allows."""
    write.add(f"data = {opening}", "len(data)", "repr(data)", "data.classes")
    write.add(*(f"data.{name}" for name in traits.attributes))
    for _ in range(0 if traits.few_examples else write.pick(0, 0, 1, 1, 2)):
        write.add(f"data = data.{_view(write, traits)}")
    write.add("data.ids", "data.labels", "examples(data)", "origins(data)")
    _scaler(write, traits)
    layout = write.pick(*traits.layouts)
    if write.new_features:
        _new_features(write, opening, traits, layout)
        return
    _single_batches(write, traits, layout)
    _loaders(write, traits, layout)
    if traits.store and (write.recent or traits.store == "Trees") and write.chance(0.45):
        _store(write, traits, layout)


def _view(write, traits):
    seed, by = write.pick(0, 1, 77), write.maybe(0.4, traits.group)
    views = [
        call("head", write.pick(29, 50), per_class=write.maybe(0.5 * traits.classes, True)),
        f"{call('split', 0.75, 0.25, seed=seed, by=by)}[0]",
        f"{call('split', 0.2, 0.6, seed=seed, by=by)}[1]",
    ]
    if traits.cuts:
        views += 2 * [f"where({write.pick(*traits.cuts)})"]
    if traits.classes:
        views.append(call("balanced", seed=seed))
    if traits.classes and traits.number:
        views.append(call("reweighted", traits.number, write.pick(3, [-1, 0, 0.5, 30])))
    if write.recent:
        views.append(f"{call('folds', 3, seed=seed, by=by)}[{write.pick(1, 2)}][0]")
        views.append("select(data.ids[np.arange(len(data)) % 4 > 0][::-1])")
        if traits.classes:
            views.append("balanced(by='weight')")
        if traits.classes and traits.number and traits.group:
            views.append(call("reweighted", [traits.number, traits.group], [2, 3]))
    return write.pick(*views)


def _scaler(write, traits):
    if not traits.methods or not (traits.needs_scaler or write.chance(0.55)):
        write.add("scaler = None")
        return
    per_node = write.maybe_recent(0.4 * traits.per_node, True)
    fitting = call("loader.fit_scaler", Code("data"), write.pick(*traits.methods), per_node=per_node)
    write.add(f"fitted = {fitting}", "fitted")
    centered = traits.methods != ("maxabs",)
    if not per_node and centered and write.chance(0.15):
        name = write.pick("RobustScaler", "StandardScaler", "MaxAbsScaler", "MinMaxScaler")
        write.add(f"scaler = sklearn_scaler({name!r}, fitted)")
    else:
        write.add("scaler = fitted" if write.recent else f"scaler = made_up_scaler(fitted, {centered})")
    write.add(
        "fitted.save(folder / 'scaler.json')",
        "json.loads((folder / 'scaler.json').read_text())",
        "_ = (folder / 'scaler.pickle').write_bytes(pickle.dumps(fitted))",
    )
    for scaler in ("loader.Scaler.load(folder / 'scaler.json')", "unpickle(folder / 'scaler.pickle')"):
        write.add_reading(
            scaler,
            f"{scaler}.transform(np.full((2, *fitted.center.shape), 1.25))",
            f"{scaler}.inverse_transform(torch.full((2, *fitted.center.shape), 1.25))",
        )
    if write.chance(0.3):
        write.add_reading(f"first_batch(data, layout={traits.layouts[0]!r}, scaler={scaler})")


def _single_batches(write, traits, layout):
    if write.recent and write.chance(0.5):
        write.add(f"data.batch({write.pick(*traits.layouts)!r}, scaler)")
    if write.recent and "fixed" in traits.layouts and write.chance(0.3):
        like = "first_batch(data, batch_size=8, layout='fixed', scaler=scaler)"
        write.add(f"data.head({write.pick(3, 8)}).batch('fixed', scaler, like={like})")
    if write.chance(0.3):
        batch = f"first_batch(data, batch_size=6, layout={layout!r}, scaler=scaler)"
        write.add(f"tuple({batch})", f"torch.save({batch}, folder / 'batch.pt')")
        write.add_reading(
            "torch.load(folder / 'batch.pt')", "torch.load(folder / 'batch.pt', weights_only=False).to('cpu')"
        )


def _training_view(write, traits):
    view = "data"
    if traits.augments and write.recent and write.chance(0.45):
        view += "." + call(
            "augmented",
            rotate=write.maybe(0.6, True),
            reflect=write.maybe(0.4, True),
            smear=write.maybe(0.4, 0.1),
            drop=write.maybe(0.4, 0.2),
            function=write.maybe(0.25, Code("lambda momenta, rng: momenta * rng.uniform(0.9, 1.1)")),
        )
    if write.recent and write.chance(0.25):
        view += write.pick(".resampled()", ".resampled(23)", ".resampled(110)")
    return view


def _loaders(write, traits, layout):
    world_size = write.maybe(0.3, 2, 3)
    options = {
        "batch_size": write.pick(1, 2, 3) if traits.few_examples else write.pick(5, 8, 13, 16, 32),
        "layout": layout,
        "scaler": Code("scaler"),
        "shuffle": write.chance(0.75),
        "seed": write.maybe(0.6, 1, 2, 12345),
        "drop_last": write.maybe(0.2, True),
        "chunk_size": write.maybe(0.7, 10, 16, 32, 50),
        "threads": write.pick(0, 0, 0, 1, 3),
        "prefetch": write.maybe(0.2, 1),
        "cache_bytes": write.maybe(0.1, 0, 3000),
        "world_size": world_size,
        "rank": write.random.randrange(world_size) if world_size else None,
        "transform": write.maybe_recent(0.15, Code("jitter_weights")),
    }
    write.add(f"train = {_training_view(write, traits)}", f"options = {call('dict', **options)}")
    validation = write.pick("", "", "0.3, ", "data.head(11), ")
    batches = f"loader.BatchLoader(train, {validation}**options)"
    write.add(f"epochs({batches}, {write.pick(1, 2)})")
    if not world_size and not options["drop_last"]:
        write.add(f"delivered_ids({batches})")
    if write.recent and write.chance(0.12) and "lambda" not in write.program().source:
        write.add(f"epochs(pickled({batches}))")
    if write.recent and write.chance(0.08):
        write.add("epochs(loader.BatchLoader(train, **options | dict(transform=as_dict)))")

    write.add(f"save_state({batches}, folder / 'state.json', {write.pick(0, 3)}, {write.pick(0, 0.4, 0.7)})")
    write.add_reading(f"resume({batches}, folder / 'state.json')")
    if write.recent and write.chance(0.3):
        change = write.pick("batch_size=7", "world_size=2, rank=1", "batch_size=9, world_size=1, rank=0")
        changed = f"loader.BatchLoader(train, {validation}**options | dict({change}))"
        write.add_reading(f"resume({changed}, folder / 'state.json')")


def _store(write, traits, layout):
    write.add("data.save(folder / 'store')", "stored_file(folder / 'store')")
    options = write.pick(*traits.store_options)
    store = call(f"loader.{traits.store}", Code("folder / 'store'"), **options)
    scaler = None if options else Code("scaler")
    batches = call(
        "loader.BatchLoader", Code("store"), batch_size=24, shuffle=False, layout=layout, scaler=scaler
    )
    write.add_reading(
        f"store = {store}",
        "examples(store)",
        "origins(store)",
        "store.classes",
        *(f"store.{name}" for name in traits.attributes),
        f"epochs({batches})",
    )


def _new_features(write, opening, traits, layout):
    """Recipes, `predict`, budgets and `by_size`, on the dataset and on the stores and states of a release."""
    options = {"batch_size": 7, "seed": write.pick(0, 5), "chunk_size": write.maybe(0.7, 16, 50)}
    write.add(IMPORT_TWO_WAYS, f"options = {call('dict', layout=layout, scaler=Code('scaler'), **options)}")
    kind, _, arguments = opening.partition("(")
    if kind not in ("loader.Dataset", "loader.utlc"):
        write.add(f"first_batch(reopened({kind}, {arguments}, layout={layout!r}, scaler=scaler)")
    # Of the kinds that can be saved, only tables have no sizes.
    budget = write.pick(10, 60, 400) if traits.store not in (None, "Table") else None

    def batches(dataset, keywords="options"):
        if budget:
            return f"by_budget({dataset}, {budget}, **{keywords})"
        return f"loader.BatchLoader({dataset}, **{keywords})"

    def uses(dataset, kind):
        yield f"predicted(weights, {dataset}, {batches(dataset)})"
        yield f"delivered({batches(dataset)})"
        if kind == "loader.Particles":
            padded = batches(dataset, "options | dict(layout='padded')")
            yield f"predicted(pooled, {dataset}, {padded})"

    write.add(*uses("data", kind))
    if budget:
        write.add(
            f"train = {_training_view(write, traits)}",
            "_ = save_state(loader.BatchLoader(train, **options), folder / 'state.json', 2, 0.4)",
        )
        write.add_reading(f"delivered({batches('train')}, folder / 'state.json')")
    if traits.store:
        store = f"loader.{'Particles' if traits.store == 'Jets' else traits.store}"
        write.add("data.save(folder / 'store')")
        write.add_reading(
            f"store = reopened({store}, folder / 'store')",
            f"first_batch(store, layout={layout!r}, scaler=scaler)",
            *uses("store", store),
        )
