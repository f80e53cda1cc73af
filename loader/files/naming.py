"""Names for columns that have a path, such as `jets/pt`, and a short name that several may share."""

from collections import Counter
from collections.abc import Sequence

from loader.files.reader import Reader


def name_columns(reader: Reader, columns: Sequence[tuple[str, str]]) -> dict[str, int]:
    """Choose the schema's names, given each column's path and short name. Returns each name's position.

    A column goes by its short name if that is unique, and otherwise by its path. Of columns that share a
    short name, only the last is a default feature, and it is listed where the first would be. The other
    names become the reader's aliases.
    """
    counts = Counter(short for _, short in columns)
    named = {short if counts[short] == 1 else path: index for index, (path, short) in enumerate(columns)}
    last = {columns[index][1]: name for name, index in named.items()}
    reader.unlisted |= named.keys() - last.values()
    reader.aliases = aliases_of({name: columns[index] for name, index in named.items()})
    return {name: named[name] for name in (*last.values(), *named)}


def aliases_of(columns: dict[str, tuple[str, str]]) -> dict[str, list[str]]:
    """Every suffix of each column's path: for `a/b/pt`, `pt`, `b/pt`, `b.pt`, `a/b/pt` and `a/b.pt`."""
    aliases: dict[str, list[str]] = {}
    for name, (path, short) in columns.items():
        parts = path.removesuffix(short).split("/")[:-1]
        folders = ["/".join(parts[start:]) for start in range(len(parts))]
        for alias in {short, *(folder + mark + short for folder in folders for mark in "/.")} - {name}:
            aliases.setdefault(alias, []).append(name)
    return aliases
