"""Random events with collections and links, and a slow version of what a loader makes of them."""

import random

import awkward as ak
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import uproot

import loader

SLOTS = 7
FORMATS = ("dicts", "records", "parquet", "arrow", "root", "rntuple", "hdf5", "ragged hdf5", "npz")
TYPES = {
    "tracks": {"d0": "f4", "rank": "i2", "kind": "i4", "token": "i8", "vertex": "i4", "valid": "?"},
    "vertices": {"mass": "f8", "best": "i8"},
    "pairs": {"one": "i4", "other": "i4", "angle": "f4"},
}


def random_events(seed, count=23):
    rng, events = random.Random(seed), []
    for number in range(count):
        tracks, vertices = (rng.choice([0, *range(SLOTS + 1)]) for _ in range(2))
        event = {"x": number / 2, "y": number % 3, "leading": rng.randrange(-1, tracks)}
        event["tracks"] = [
            {
                "d0": rng.randrange(-40, 40) / 8,
                "rank": rng.randrange(3),
                "kind": rng.choice([11, 13, 211]),
                "token": 2**60 + rng.randrange(99),
                "vertex": rng.randrange(-2, vertices),
                "valid": rng.random() < 0.8,
            }
            for _ in range(tracks)
        ]
        event["vertices"] = [
            {"mass": rng.randrange(80) / 4, "best": rng.randrange(-1, tracks)} for _ in range(vertices)
        ]
        event["pairs"] = [
            {"one": rng.randrange(-1, tracks), "other": rng.randrange(tracks), "angle": rng.randrange(9) / 2}
            for _ in range(rng.randrange(SLOTS) if tracks else 0)
        ]
        events.append(event)
    return events


def flat_columns(events, mark="_"):
    """Scalars as numpy arrays, and each member of a collection as an Arrow list column."""
    columns = {name: np.array([event[name] for event in events]) for name in ("x", "y", "leading")}
    for name, members in TYPES.items():
        for member, code in members.items():
            lists = [[item[member] for item in event[name]] for event in events]
            columns[name + mark + member] = pa.array(lists, pa.list_(pa.from_numpy_dtype(np.dtype(code))))
    return columns


def slotted(events, name):
    """A collection as a structured (events, slots) array, with rubbish in the slots that are not valid."""
    array = np.zeros((len(events), SLOTS), list((TYPES[name] | {"valid": "?"}).items()))
    for member in TYPES[name].keys() - {"valid"}:
        array[member] = np.nan if array.dtype[member].kind == "f" else 99
    for row, event in zip(array, events, strict=True):
        for slot, item in enumerate(event[name]):
            row[slot] = tuple(({"valid": True} | item)[member] for member in array.dtype.names)
    return array


def as_awkward(column):
    if isinstance(column, np.ndarray):
        return ak.Array(column)
    return ak.unflatten(column.flatten().to_numpy(False), np.diff(column.offsets))


def written(events, form, folder):
    """The events as a source of this form."""
    columns, path = flat_columns(events), folder / "events"
    scalars = {name: columns[name] for name in ("x", "y", "leading")}
    match form:
        case "dicts":
            return events
        case "records":
            pq.write_table(
                pa.Table.from_pylist(events), path := path.with_suffix(".parquet"), row_group_size=5
            )
        case "parquet":
            pq.write_table(pa.table(columns), path := path.with_suffix(".parquet"), row_group_size=6)
        case "arrow":
            table = pa.table(columns)
            with pa.ipc.new_file(path := path.with_suffix(".arrow"), table.schema) as writer:
                writer.write_table(table, 4)
        case "root" | "rntuple":
            arrays = {name: as_awkward(column) for name, column in columns.items()}
            with uproot.recreate(path := path.with_suffix(".root")) as file:
                if form == "rntuple":
                    file.mkrntuple("events", ak.Array(arrays))
                else:
                    file.mktree(
                        "events", {name: array.type.content for name, array in arrays.items()}
                    ).extend(arrays)
        case "hdf5":
            with h5py.File(path := path.with_suffix(".h5"), "w") as file:
                file["events"] = np.rec.fromarrays(list(scalars.values()), names=list(scalars))
                for name in TYPES:
                    file.create_dataset(
                        name, data=slotted(events, name), chunks=(4, SLOTS), compression="lzf"
                    )
        case "ragged hdf5":
            with h5py.File(path := path.with_suffix(".h5"), "w") as file:
                file.update(scalars)
                for name, members in TYPES.items():
                    for member, code in members.items():
                        code = code.replace("?", "u1")
                        lists = file.create_dataset(f"{name}/{member}", (len(events),), h5py.vlen_dtype(code))
                        for row, event in enumerate(events):
                            lists[row] = np.array([item[member] for item in event[name]], code)
        case "npz":
            arrays = {name: slotted(events, name) for name in TYPES}
            members = {
                f"{name}_{member}": a[member] for name, a in arrays.items() for member in a.dtype.names
            }
            np.savez(path := path.with_suffix(".npz"), **scalars, **members)
    return path


def random_options(seed, fixed=False):
    """For each collection a least value of its first member, a member to sort by, and a length."""
    rng = random.Random(seed)
    sorts = {"tracks": ["rank", "d0"], "vertices": ["mass"], "pairs": ["angle"]}
    return {
        name: {
            "least": rng.choice([None, 1]),
            "sort": rng.choice([None, *sorts[name]]),
            "max_length": rng.choice([2, 5, 9] if fixed else [None, 1, 3]),
        }
        for name in TYPES
    }


FEATURES = {"tracks": ["d0", "rank"], "vertices": ["mass"], "pairs": ["angle"]}
KINDS = [11, 13, 211]


def described(options):
    def keywords(name):
        own = options[name]
        where = None if own["least"] is None else pc.field(FEATURES[name][0]) >= own["least"]
        return {
            "columns": FEATURES[name],
            "where": where,
            "sort": own["sort"],
            "max_length": own["max_length"],
        }

    extras = {"categorical": {"kind": KINDS}, "keep": "token", "links": {"vertex": "vertices"}}
    return {
        "pairs": loader.Edges("one", "other", between="tracks", **keywords("pairs")),
        "tracks": loader.Collection(**keywords("tracks"), **extras),
        "vertices": loader.Collection(**keywords("vertices"), links={"best": "tracks"}),
    }


def opened(source, options, label="y"):
    return loader.Table(
        source, columns="x", label=label, collections=described(options), links={"leading": "tracks"}
    )


def chosen(event, options):
    """The stored positions of the items that each collection keeps, in their order."""
    found = {}
    for name, own in options.items():
        items = event[name]
        places = [place for place, item in enumerate(items) if item.get("valid", True)]
        if own["least"] is not None:
            places = [place for place in places if items[place][FEATURES[name][0]] >= own["least"]]
        if name == "pairs":
            places = [
                p
                for p in places
                if items[p]["one"] in found["tracks"] and items[p]["other"] in found["tracks"]
            ]
        if own["sort"]:
            places.sort(key=lambda place: -items[place][own["sort"]])
        found[name] = places[: own["max_length"]]
    return found


LINKS = {
    "tracks": {"vertex": "vertices"},
    "vertices": {"best": "tracks"},
    "pairs": {"one": "tracks", "other": "tracks"},
}


def expected(events, ids, options, layout):
    """Each field of the batch with these ids, -1 for fillers, by its path and as nested lists."""
    empty = {"leading": -1, **{name: [] for name in TYPES}}
    rows = [events[number] if number >= 0 else empty for number in ids]
    kept = [chosen(event, options) for event in rows]

    def followed(row, target, position):
        before = sum(len(other[target]) for other in kept[:row]) if layout == "packed" else 0
        return before + kept[row][target].index(position) if position in kept[row][target] else -1

    fields = {"links.leading": [followed(row, "tracks", event["leading"]) for row, event in enumerate(rows)]}
    for name, own in options.items():
        values = {
            "features": (
                lambda row, item, place, name=name: [item[m] for m in FEATURES[name]],
                [0] * len(FEATURES[name]),
            ),
            "positions": (lambda row, item, place: place, -1),
            "mask": (lambda row, item, place: True, False),
        }
        for column, target in LINKS[name].items():
            values[f"links.{column}"] = (
                lambda row, item, place, c=column, t=target: followed(row, t, item[c]),
                -1,
            )
        if name == "tracks":
            values["categories"] = (lambda row, item, place: [KINDS.index(item["kind"]) + 1], [0])
            values["columns.token"] = (lambda row, item, place: item["token"], 0)
        sizes = [len(each[name]) for each in kept]
        slots = own["max_length"] if layout == "fixed" else max(*sizes, 1)
        for path, (value, padding) in values.items():
            lists = [[value(row, rows[row][name][p], p) for p in each[name]] for row, each in enumerate(kept)]
            packed = [item for items in lists for item in items]
            padded = [items + [padding] * (slots - len(items)) for items in lists]
            fields[f"{name}.{path}"] = packed if layout == "packed" else padded
        if layout == "packed":
            fields[f"{name}.offsets"] = np.cumsum([0, *sizes]).tolist()
            fields[f"{name}.example_index"] = [row for row, size in enumerate(sizes) for _ in range(size)]
            fields[f"{name}.longest"] = max(sizes)
    ends = np.array([fields["pairs.links.one"], fields["pairs.links.other"]], int).clip(min=0)
    fields["pairs.edge_index"] = (ends if layout == "packed" else ends.swapaxes(0, 1)).tolist()
    return fields


def found(batch):
    """The same of a real batch."""
    fields = {f"links.{name}": links.tolist() for name, links in batch.links.items()}
    for name, items in batch.collections.items():
        for field, value in vars(items).items():
            parts = (
                {f"{field}.{key}": part for key, part in value.items()}
                if isinstance(value, dict)
                else {field: value}
            )
            fields |= {f"{name}.{path}": v if isinstance(v, int) else v.tolist() for path, v in parts.items()}
    return fields
