"""Trees that are ready-made: dicts, list columns, treebanks, TreeNiN's files and saved stores."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
import pyarrow as pa

from loader.columns import classes as class_names
from loader.columns import kept, targets, values
from loader.columns.expected import Expected
from loader.columns.items.description import Collection
from loader.columns.jet_features import JET_FEATURES, JetFeatures
from loader.columns.names import name_list, one_name
from loader.columns.store import LABEL, require_form
from loader.errors import DataError
from loader.fields.block import Block
from loader.files.reader import Reader
from loader.kinds.constituents.momenta import check_momenta
from loader.kinds.trees import features as feature_sets
from loader.kinds.trees import lists, sources, store
from loader.kinds.trees.building import GENERAL_LAYOUTS, LAYOUTS
from loader.kinds.trees.dicts import BINARY_COLUMNS, CONTENT, GENERAL_COLUMNS, PARENTS
from loader.kinds.trees.features import Features
from loader.kinds.trees.forest import Forest, from_levels, sum_upward, to_levels, walk
from loader.kinds.trees.kind import TreeDataset, TreeKind
from loader.kinds.trees.treebank import ROOT_TAG, TAG, Treebank, Vocabulary
from loader.recipe import Code, Numbering, Recipe


class Trees(TreeDataset):
    """Ready-made trees: binary ones, or trees of any shape that are given by `parents`.

    Args:
        source: a list of dicts, each with `content` ((n, F) or (n,); integers stay int64) and either
            `parents` (ints (n,), -1 at the root) or `tree` (ints (n, 2): the rows of the children, or -1, -1)
            and `root_id`. Their other keys are per-example or per-node columns. Or a table of such columns.
            Or a path, glob, folder or URL, a list of them, or a dict from them to a label: for files of
            such columns, treebank text, .dat files, pickles and folders written by `save`.
        label: a column, a list of one-hot columns, or an array. By default the source's own.
        weight: a column or an array. By default the source's own.
        features: `None` for the contents as they are. For binary trees, the named sets of `Jets`
            take them as (px, py, pz, E), sum the leaves upward and put the harder child left. A function
            maps one tree's (n, F) contents, as they are, to its features.
        extra: per-node columns to append, such as "charge", "abs_charge" and "muon".
        node_label: a per-node column to deliver as a target, never scaled. For a treebank, "tag" by default.
        keep: per-example columns to hand on in `batch.columns`. A store's default is all that it has.
        vocabulary: for treebank text, the `vocabulary` of the training set. What is not in it gets the id 0.
        define: new columns, as a dict from names to `pyarrow.compute` expressions or functions of columns.
        classes: `True`, or the list of names or values, to make int64 classes of the labels.
        csv: how to read CSV files, which are taken only if this is given.
        collections: a dict from names to a `Collection` or `Edges`: further items of each example.
        links: a dict from per-example columns to the collection whose positions they hold, for `batch.links`.
    """

    def __init__(
        self,
        source: Any,
        *,
        label: Any = None,
        weight: Any = None,
        features: Features | None = None,
        extra: str | Sequence[str] = (),
        node_label: str | None = None,
        keep: str | Sequence[str] = (),
        vocabulary: Mapping[str, Sequence[str]] | None = None,
        define: Mapping[str, Any] | None = None,
        classes: bool | Sequence[Any] | None = None,
        csv: Mapping[str, Any] | None = None,
        collections: Mapping[str, Collection] | None = None,
        links: Mapping[str, str] | None = None,
    ) -> None:
        if features is not None:
            feature_sets.check(features)
        shared = {"define": define, "classes": classes, "csv": csv}
        shared |= {"collections": collections, "links": links}
        kind = _ReadyKind(source, Treebank(vocabulary), label, weight, keep, **shared)
        if vocabulary is not None and kind.vocabulary is None:
            raise ValueError("vocabulary applies to treebank text only")
        kind.configure(features, name_list(extra, "extra"), one_name(node_label, "node_label"))
        super().__init__(kind)

    @property
    def vocabulary(self) -> Vocabulary | None:
        """For a treebank, the "words" by id and, unless its labels are numbers, the "tags". Id 0 is none."""
        return self._kind.vocabulary

    def _own_options(self) -> tuple[str, dict[str, Any]]:
        return "Trees", {**cast(_ReadyKind, self._kind).keywords, "vocabulary": self.vocabulary}

    def _after(self, saved: Recipe, own: Recipe) -> Recipe:
        """A store of jets reopens as `Jets`, since new files of particles must be clustered too."""
        if saved.kind != "Jets":
            return super()._after(saved, own)
        options = {name: own.options.get(name) for name in saved.options}
        return super()._after(saved, own._replace(kind=saved.kind, options=options))

    def _numberings(self) -> list[Numbering]:
        form = cast(_ReadyKind, self._kind).form
        return [*super()._numberings(), Numbering("trees' form and width", "features", form, names=True)]


def batch_trees(trees: Sequence[Mapping[str, Any]], labels: Any = None, layout: str = "padded") -> Any:
    """One batch on the CPU from a list of dicts as `Trees` takes them, with no threads.

    `labels` has an entry for each tree. The batch's `ids` are positions in the list, which matters
    because binary trees of one node move to the end.
    """
    dataset = Trees(trees, label=labels)
    if not len(dataset):
        raise ValueError("a batch needs at least one tree")
    return dataset.batch(layout)


class _ReadyKind(TreeKind):
    def __init__(
        self, source: Any, bank: Treebank, label: Any, weight: Any, keep: Any, **options: Any
    ) -> None:
        self._bank = bank
        self._wanted_classes = class_names.check(options["classes"])
        formats = sources.formats_for(Expected.of(source).source, bank)
        super().__init__(
            source, formats, sources.from_memory, label, weight, keep, named=[CONTENT], **options
        )
        if bank.files:
            if bank.files < len(self.readers):
                raise DataError("treebank text cannot share a dataset with other formats")
            self.vocabulary = bank.vocabulary()

    def configure(self, features: Features | None, extra: list[str], node_label: str | None) -> None:
        """Take the keywords that need the files open, and check that the files agree on their trees."""
        self._features = features
        self._extra = extra
        self.keywords = {
            "features": Code() if callable(features) else features,
            "extra": extra or None,
            "node_label": node_label,
        }
        if node_label and self.expected.lacks("node_label", [node_label], self.readers):
            node_label = None
        self._node_label = node_label = node_label or (TAG if self._bank.files else None)
        self._stores = [store.opened(reader) for reader in self.readers]
        files = list(zip(self.readers, self._stores, strict=True))
        saved_at = next((reader.name for reader, saved in files if saved), None)
        if saved_at and (extra or node_label not in (None, store.NODE_LABEL)):
            raise DataError(
                f"{saved_at}: saved trees have no per-node columns to choose from. Give extra= and "
                "node_label= to the dataset that is saved."
            )
        self._choose_shape(files)
        per_node = [*extra, *([node_label] if node_label else [])]
        plain = GENERAL_COLUMNS if self.general else BINARY_COLUMNS
        self._needs = [[*(saved.columns if saved else plain), *per_node] for saved in self._stores]
        forms = [saved.form if saved else lists.form_of(reader, self.general) for reader, saved in files]
        self._width, _ = self.agreed("the number and type of the features", forms)
        # A store's nodes have their finished features, so its width is not that of the files.
        self.form = [] if saved_at else ["by parents" if self.general else "binary", str(self._width)]
        for name in per_node:
            whole = [values.is_whole(lists.check_per_node(reader, name)) for reader in self.readers]
            self.agreed(f"whether {name!r} is whole", whole)
        self.agreed("having node labels", [store.NODE_LABEL in needs for needs in self._needs])
        self._made: dict[str, Any] = {}
        stores = [saved for saved in self._stores if saved]
        if len(stores) == len(self.readers):
            self._adopt(stores)
        if isinstance(features, str):
            self._require_momenta(features)

    def _choose_shape(self, files: list[tuple[Reader, store.Saved | None]]) -> None:
        """Binary if all files are. A treebank of binary trees can also be read by its parents."""
        self.general = any(saved.general if saved else lists.is_general(reader) for reader, saved in files)
        self.general |= bool(self._bank.files) and PARENTS in self.expected.types
        self.layouts = GENERAL_LAYOUTS if self.general else LAYOUTS
        if self.general:
            able = [saved.general if saved else reader.has(PARENTS) for reader, saved in files]
            self.agreed("the form of the trees", ["parents" if can else "children" for can in able])

    def _adopt(self, stores: list[store.Saved]) -> None:
        """Take over the recipe, vocabulary and kept columns that the stores were saved with."""
        self._made = self.agreed("how the trees were made", [saved.made for saved in stores])
        self.vocabulary = stores[0].vocabulary
        for reader, saved in zip(self.readers, stores, strict=True):
            if saved.vocabulary != self.vocabulary:
                raise DataError(
                    f"{reader.name}: it was saved with another vocabulary than {self.readers[0].name}"
                )
        made = self.agreed("their jet_features", [saved.made if saved else {} for saved in self.saved])
        require_form(self.readers[0], made, {JET_FEATURES: [str]})
        self.jet_features = JetFeatures(self, made.get(JET_FEATURES, []))
        if not self.keep:
            self.keep = kept.types_of(
                self, [n for n in stores[0].kept if all(r.has(n) for r in self.readers)]
            )
            self.fit_sizes(type(self).chunk_size)

    def _require_momenta(self, features: str) -> None:
        if self.general:
            raise ValueError(f"features={features!r} needs binary trees; for others, pass a function")
        if self._width != 4 or self._made.get("features") not in (None, "momentum"):
            raise DataError(
                f"{self.readers[0].name}: features={features!r} needs contents that are (px, py, pz, E), "
                f"but these are {self._width} values a node ({self._made.get('features') or 'as stored'})"
            )

    def recipe(self) -> dict[str, Any]:
        features = feature_sets.name(self._features) or self._made.get("features")
        made = {key: value for key, value in self._made.items() if key != "leaf" or not self._features}
        return {**made, "features": features, "extra": self._extra or self._made.get("extra", [])}

    def per_example(self, label: Any, kept: list[str], classes: Any) -> tuple[Any, list[str]]:
        """With `classes`, a treebank's label is its root's tag as text, to be numbered as any text is.

        If `classes` has "", it is the vocabulary's list of all tags, and the label stays an id in that list.
        """
        by_tag = classes is True or (classes and "" not in classes)
        is_root = label == "label" if isinstance(label, str) else label is None
        given = "label" in self.defined or any(
            e.label is not None or "label" in e.constants for e in self.entries
        )
        has_tags = self._bank.files and self.readers[0].has(ROOT_TAG)
        return ROOT_TAG if by_tag and is_root and has_tags and not given else label, kept

    def own_label(self, reader: Reader) -> targets.Target | None:
        name = next(filter(reader.offers, (LABEL, "label")), None)
        if name is None or values.fixed_shape(reader.field(name).type) is None:
            return None
        if not values.is_numeric(reader.field(name).type):
            return targets.label_column(reader, name) if self._wanted_classes else None
        tags = self._bank.vocabulary().get("tags") if self._bank.files else None
        target = targets.column(reader, name, "label")
        return target._replace(names=tuple(tags)) if tags and name not in self.defined else target

    def needs(self, file: int) -> Sequence[str]:
        return self._needs[file]

    def decode(self, file: int, table: pa.Table) -> Block:
        if self._stores[file] is None:
            (forest, content), labels = lists.read(table, self.general, self._width), None
        elif self._features is None:
            return store.decode(table)
        else:
            forest, content, labels = from_levels(store.decode(table))
        order = walk(forest)
        extra = lists.extras(table, self._extra, forest, order)
        if self._node_label and labels is None:
            labels = lists.node_labels(table, self._node_label, forest.offsets)
        if isinstance(self._features, str):
            assert isinstance(forest, Forest)
            content = content.astype(np.float64)
            check_momenta(content, forest.offsets)
            sum_upward(forest.children, order.rows, order.nodes, content, np.ones(content.shape, bool))
            forest = feature_sets.put_harder_left(forest, content)
            order, content = walk(forest), feature_sets.compute(self._features, forest, content)
        elif self._features is not None:
            content = feature_sets.of_each_tree(self._features, forest.offsets, content)
        return to_levels(order, forest.offsets, self.finished(content, extra, forest.offsets), labels)
