"""The public descriptions of a collection of items, and of a graph's edges."""

from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any

import pyarrow.compute as pc

from loader.columns import categories
from loader.columns.features import check_nan
from loader.columns.names import name_list
from loader.errors import listing, whole_number
from loader.fields.items import TAKEN

Categorical = str | Sequence[str] | Mapping[str, Sequence[Any] | None] | None


class Collection:
    """A table inside each example, such as its tracks, with a row an item. It goes in `collections=`.

    Its columns are lists, or arrays of (examples, slots). They have one value, or one list of a fixed size,
    for each item.

    Args:
        columns: the feature columns, in order. They become float32, and are scaled.
        categorical: the columns of `categories`, or a dict from them to their values.
        nan: what to do with NaN and null features of real items, as for `Table`.
        keep: columns to hand on in their own type, such as per-item targets and tokens.
        prefix: where the columns are, by default the collection's name: `tracks/d0`, `tracks.d0` or
            `tracks_d0`. Failing that, a whole or defined name serves, and then a member of `index`.
        where: a `pyarrow.compute` expression of its columns, which items must pass. A member called `valid`
            applies by itself.
        sort: a column to order the items by, largest first, with ties as stored.
        max_length: keep only the first so many. The layout "fixed" needs it.
        links: a dict from columns to the name of the collection whose positions they hold.
        index: in a file of events, the index collection that ties the items to the jets, such as "FatJetSVs".
    """

    def __init__(
        self,
        columns: str | Sequence[str] = (),
        *,
        categorical: Categorical = None,
        nan: float | str | None = None,
        keep: str | Sequence[str] = (),
        prefix: str | None = None,
        where: pc.Expression | None = None,
        sort: str | None = None,
        max_length: int | None = None,
        links: Mapping[str, str] | None = None,
        index: str | None = None,
    ) -> None:
        for keyword, name in {"prefix": prefix, "sort": sort, "index": index}.items():
            if name is not None and not isinstance(name, str):
                raise TypeError(f"{keyword} must be a name, not {name!r}")
        if where is not None and not isinstance(where, pc.Expression):
            raise TypeError('where takes a pyarrow.compute expression, such as pc.field("pt") > 1')
        self._categorical = categories.parse(() if categorical is None else categorical)
        self._columns = [name for name in name_list(columns, "columns") if name not in self._categorical]
        self._nan = check_nan(nan)
        self._keep = name_list(keep, "keep")
        self._prefix, self._where, self._sort, self._index = prefix, where, sort, index
        self._max_length = None if max_length is None else whole_number("max_length", max_length, 1)
        self._links = check_links(links)
        # For `Edges`: the one or two columns that hold the ends, and the collection that those point into.
        self._ends: list[str] = []
        self._between: str | None = None

    def __repr__(self) -> str:
        given = (f"{name[1:]}={value!r}" for name, value in vars(self).items() if _is_given(value))
        return f"{type(self).__name__}({', '.join(given)})"

    def _named(self) -> list[str]:
        """The columns that it names, apart from those of `where`."""
        roles = [*self._ends, *self._columns, *self._categorical, *self._keep, *self._links]
        return list(dict.fromkeys([*roles, *filter(None, [self._sort])]))


class Edges(Collection):
    """A collection whose items each join two items of another. An edge goes when either end does.

    Args:
        source, target: the columns with the positions of the two ends. `source` alone is a column of two
            lists for each example, as torch_geometric's `edge_index` of shape (2, e).
        between: the name of the collection that they point into.
        options: the keywords of `Collection`, with `columns` for the edges' features.
    """

    def __init__(self, source: str, target: str | None = None, *, between: str, **options: Any) -> None:
        super().__init__(**options)
        self._ends = [source] if target is None else [source, target]
        if not all(isinstance(name, str) for name in [*self._ends, between]):
            raise TypeError(f"source, target and between must be names, not {[*self._ends, between]!r}")
        self._between = between


def from_keywords(keywords: Mapping[str, Any]) -> Collection:
    """The keywords are those of `Collection`, and for edges `ends` and `between`."""
    options = dict(keywords)
    ends, between = options.pop("ends"), options.pop("between")
    return Collection(**options) if between is None else Edges(*ends, between=between, **options)


def _is_given(value: Any) -> bool:
    return value is not None and (not isinstance(value, list | dict) or bool(value))


def check_links(links: Any) -> dict[str, str]:
    links = {} if links is None else links
    if not isinstance(links, Mapping) or not all(isinstance(name, str) for name in (*links, *links.values())):
        raise TypeError(f"links must be a dict from columns to the names of collections, not {links!r}")
    return dict(links)


def check_collections(collections: Any) -> dict[str, Collection]:
    collections = {} if collections is None else collections
    if not isinstance(collections, Mapping) or not all(
        isinstance(c, Collection) for c in collections.values()
    ):
        raise TypeError(f"collections must be a dict from names to loader.Collection, not {collections!r}")
    for name, collection in collections.items():
        if not isinstance(name, str) or not name or "." in name:
            raise ValueError(f"a collection's name must be text without a dot, not {name!r}; see prefix=")
        if name in TAKEN or name == "particles":
            whose = "is kept for a jet's particles" if name == "particles" else "is a field of the batch"
            raise ValueError(
                f"a collection cannot be called {name!r}, which {whose}. Rename it, with prefix={name!r}."
            )
        if not collection._named():
            raise ValueError(f"the collection {name!r} names no column; give it columns=, or keep=")
    return dict(collections)


def in_order(collections: Mapping[str, Collection], links: Mapping[str, str]) -> list[str]:
    """The collections' names, with edges after what they join. Every link must lead to one of them."""
    pointers = [*links.items()]
    for collection in collections.values():
        pointers += collection._links.items()
        pointers += [(collection._ends[0], collection._between)] if collection._between else []
    for column, target in pointers:
        if target not in collections:
            raise ValueError(
                f"{column!r} points into {target!r}, but the collections are: {listing(collections)}"
            )
    joins = {name: [c._between] if c._between else [] for name, c in collections.items()}
    try:
        return list(TopologicalSorter(joins).static_order())
    except CycleError as error:
        raise ValueError(f"edges cannot be between themselves: {' -> '.join(error.args[1])}") from None
