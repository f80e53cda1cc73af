"""What `inspect` says and draws of a table. Histograms and sparsity are of a sample."""

import re
import warnings
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from loader.cli import labels, plots, sizes
from loader.cli.opening import Opened
from loader.cli.profile import MOST_NUMBERS, Column
from loader.cli.terminal import extent, line, some
from loader.columns import values
from loader.columns.text_columns import with_leading_zeros
from loader.fields.block import FEATURES, Block
from loader.files.csv.reader import CsvReader
from loader.kinds.series.times import time_features
from loader.kinds.tables.kind import TableKind
from loader.kinds.tables.sparse import VALUES

_PANELS, _ACROSS = 16, 4
_DATE = re.compile(r"\d\d?([./-])\d\d?\1\d{4}\b|\d{4}([./])\d\d?\2\d\d?\b")
_DATE_OPTION = "--csv types=COLUMN:%d.%m.%Y"


def report(opened: Opened, batch_size: int) -> plots.Draw:
    _, dataset, profile, _ = opened
    assert profile
    kind = dataset._kind
    block = sizes.sample_of(dataset, batch_size)
    if kind.sparse:
        entries = np.diff(block[VALUES].offsets)
        line("entries", f"{extent(entries)} a row, of {kind.matrix.shape[0]:,}, in {len(entries):,} rows")
        return partial(_draw_sparse, block)
    names = dataset.feature_names
    line("features", f"{len(names):,}: {some(names, 12)}" if names else "none")
    if vocabulary := dataset.vocabulary:
        line("category", some([f"{name} ({len(listed):,})" for name, listed in vocabulary.items()], 12))
    return partial(_draw_dense, dataset, profile.columns, block)


def advice(opened: Opened) -> list[str]:
    """Notes on options that a dense table may want."""
    kind = opened.dataset._selection.kind
    if not opened.profile or kind.sparse:
        return []
    if _could_be_a_series(kind):
        return ["If the rows are times and the columns nodes, --window or --graph opens a graph series."]
    notes = []
    if not kind.labels[0] and (likely := _possible_labels(opened.profile.columns)):
        notes.append(f"There is no label; --label names one, such as {some(likely, 3)}.")
    if not isinstance(reader := kind.readers[0].stored, CsvReader):
        return notes
    if codes := list(map(repr, with_leading_zeros(reader, kind.matrix.needs))):
        notes.append(f"Features with leading zeros: {some(codes)}. Codes go in --keep or --categorical.")
    if dates := _dates_as_text(opened.profile.columns):
        notes.append(f"Dates read as text: {some(dates)}. Give their format, as in {_DATE_OPTION}.")
    return notes


def _dates_as_text(columns: list[Column]) -> list[str]:
    return [repr(c.name) for c in columns if c.examples and all(map(_DATE.match, c.examples))]


def _could_be_a_series(kind: TableKind) -> bool:
    """Whether it is one file with rising times, several features of one type, and nothing else."""
    if kind.labels[0] or kind.categories or kind.collections.each or len(kind.keep) > 1:
        return False
    if len(kind.readers) > 1 or len(kind.matrix.columns) < 2:
        return False
    reader = kind.readers[0].stored
    with suppress(ValueError), warnings.catch_warnings(action="ignore"):
        alike = len({kind.column_type(column.name) for column in kind.matrix.columns}) == 1
        return alike and time_features(reader) is not None
    return False


def _possible_labels(columns: list[Column]) -> list[str]:
    """Columns without gaps that have two values, or a few if they come last or are named like a label."""

    def most(column: Column) -> int:
        return MOST_NUMBERS if column is columns[-1] or "label" in column.name.casefold() else 2

    return [
        repr(column.name)
        for column in reversed(columns)
        if column.counts
        and not (column.gaps or column.lengths or column.fault)
        and 2 <= len(column.counts) <= min(most(column), column.items // 2)
    ]


def _draw_dense(dataset: Any, columns: list[Column], block: Block, figure: Any) -> None:
    """Draw the first features, and the categories and other text columns whose values repeat."""
    features = block[FEATURES]
    groups = labels.groups(dataset._selection, block)
    coded = dataset.vocabulary
    texts = [
        column
        for column in columns
        if column.counts
        and (column.name in coded or (values.is_text(column.type) and max(column.counts.values()) > 1))
    ]
    total = len(texts) + features.shape[1]
    texts = texts[: max(_PANELS // 2, _PANELS - features.shape[1])]
    names = dataset.feature_names[: _PANELS - len(texts)]
    count = len(names) + len(texts)
    down = max(-(-count // _ACROSS), 1)
    figure.set_size_inches(11 if count >= _ACROSS else 3 + 2.5 * count, 0.8 + 2.1 * down)
    panels = [figure.add_subplot(down, min(count, _ACROSS), i + 1) for i in range(count)]
    outlines = []
    for axes, name, found in zip(panels, names, features.T, strict=False):
        outlines = plots.histogram(axes, found, groups)
        axes.set_title(_title(name, np.isnan(found).mean()), fontsize="medium")
    for axes, column in zip(panels[len(names) :], texts, strict=True):
        plots.bars(axes, column.counts or {})
        axes.set_title(_title(column.name, column.gaps / column.items), fontsize="medium")
    more = f"; {count} of {total:,} shown" if count < total else ""
    within = ", as shares of each class" if groups else ""
    parts = [f"features in {len(features):,} rows{within}"] if outlines else []
    parts += ["bars count all rows"] if texts else []
    figure.suptitle("; ".join(parts) + more)
    if groups and outlines:
        plots.legend(figure, outlines, list(groups), loc="outside lower center", ncols=5)


def _title(name: str, gaps: float) -> str:
    return f"{plots.text(name, 18)} ({gaps:.1%} gaps)" if gaps else plots.text(name)


def _draw_sparse(block: Block, figure: Any) -> None:
    entries, numbers = figure.subplots(1, 2)
    found, offsets = block[VALUES]
    title = f"entries a row, in {len(offsets) - 1:,} rows"
    plots.histogram(entries, np.diff(offsets), title=title, ylabel="rows")
    plots.histogram(numbers, found, title="their values", ylabel="entries")
