import gzip
import json
import pickle

import pytest

import loader
from loader.cli import main
from tests.fakes import contents
from tests.trees.plain import random_trees, root_and_children

SENTIMENT = "(3 (2 It) (4 (3 (2 's) (2 8\xa01\\/2)) (4 café)))\n(0 dull)\n(1 (2 It) (0 (1 -LRB-) (0 dull)))\n"
PENN = """
( (S
    (NP-SBJ (DT The) (JJ old) (NN dog) )
    (VP (VBD slept) )
    (. .) ))
((FRAG (NP (NN dog))))
(S (VP (VB Go)) (. !))
"""


def written(tmp_path, text, name="a.txt"):
    (tmp_path / name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    return tmp_path / name


def as_text(trees):
    """Each tree written out again, on one line."""

    def visit(tree, children, node):
        tag = (
            trees.vocabulary["tags"][tree["node_labels"][node]]
            if "tags" in trees.vocabulary
            else tree["node_labels"][node]
        )
        below = " ".join(visit(tree, children, child) for child in children[node])
        return f"({tag} {below}{trees.vocabulary['words'][tree['content'][node, 0]]})"

    return [visit(tree, *root_and_children(tree)[::-1]) for tree in trees]


def test_a_sentiment_treebank_is_binary_with_its_own_classes(tmp_path):
    trees = loader.Trees(written(tmp_path, SENTIMENT))
    assert as_text(trees) == SENTIMENT.splitlines()
    batch = trees.batch("packed")
    assert (batch.ids.tolist(), batch.labels.tolist()) == ([0, 2, 1], [3, 1, 0])
    assert batch.inner_labels.tolist() == [3, 1, 4, 0, 3]
    assert batch.children.shape == (5, 2)


def test_a_penn_treebank_has_any_shape_and_numbered_tags(tmp_path):
    trees = loader.Trees(written(tmp_path, PENN, "wsj.mrg"), extra="tag")
    assert as_text(trees) == [
        "(S (NP-SBJ (DT The) (JJ old) (NN dog)) (VP (VBD slept)) (. .))",
        "(FRAG (NP (NN dog)))",
        "(S (VP (VB Go)) (. !))",
    ]
    batch = trees.batch("fixed")
    assert trees.classes == trees.vocabulary["tags"]
    assert [trees.classes[label] for label in batch.labels] == ["S", "FRAG", "S"]
    assert batch.leaves[:, 1].tolist() == batch.leaf_labels.tolist()


def test_files_share_a_vocabulary_and_another_dataset_can_take_it(tmp_path):
    train = loader.Trees({written(tmp_path, "(NP (DT a) (NN cat))"): 0, written(tmp_path, PENN, "b.mrg"): 1})
    assert as_text(train)[::2] == ["(NP (DT a) (NN cat))", "(FRAG (NP (NN dog)))"]
    assert [tree["label"] for tree in train] == [0, 1, 1, 1]
    vocabulary = json.loads(json.dumps(train.head(1).vocabulary))
    test = loader.Trees(written(tmp_path, "(NP (XX dog) (NN emu) (DT a))", "c.txt"), vocabulary=vocabulary)
    assert as_text(test) == ["(NP ( dog) (NN ) (DT a))"]
    assert test.vocabulary == train.vocabulary
    with pytest.raises(ValueError, match="vocabulary must be"):
        loader.Trees(tmp_path, vocabulary=["a", "b"])
    with pytest.raises(ValueError, match="treebank text only"):
        loader.Trees(random_trees(0, 1), vocabulary=vocabulary)


def test_a_store_keeps_the_vocabulary(tmp_path):
    for name, text in (("a", PENN), ("b", PENN.replace("dog", "cat"))):
        original = loader.Trees(written(tmp_path, text))
        original.save(tmp_path / name)
    assert as_text(loader.Trees(tmp_path / "b")) == as_text(original)
    with pytest.raises(loader.DataError, match="another vocabulary"):
        loader.Trees([tmp_path / "a", tmp_path / "b"])


@pytest.mark.parametrize("text", [SENTIMENT, PENN], ids=["sentiment", "penn"])
def test_it_reads_the_same_however_it_was_saved(tmp_path, text):
    expected = contents([loader.Trees(written(tmp_path, text)).batch("packed")])
    for name, changed in {
        "crlf.txt": "\ufeff" + text.replace("\n", "\r\n\r\n"),
        "tabs.TREES": text.replace(" ", "\t ").replace("(", "( "),
        "tight.mrg.gz": text.replace("\n", "").replace(") ", ")"),
    }.items():
        assert contents([loader.Trees(written(tmp_path, changed, name)).batch("packed")]) == expected


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("(1 (2 a) (2 b)", "lacks a closing bracket"),
        ("(1 (2 a) (2 b)))", "was not opened"),
        ("sentence 4", "'sentence' stands outside every tree"),
        ("(1 (2 two words) (2 b))", "'two' stands beside other words"),
        ("(1 (2) (2 b))", "neither a word nor children"),
        ("(1 (x a) (2 b))", "'x' is no whole number"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, cause):
    with pytest.raises(loader.DataError, match=rf"a\.txt, line 5: .*{cause}"):
        loader.Trees(written(tmp_path, f"{SENTIMENT}\r\n{line}\n{SENTIMENT}"))


def test_depth_needs_no_recursion(tmp_path):
    (tree,) = loader.Trees(written(tmp_path, "(A " * 20_000 + "w" + ")" * 20_000))
    assert tree["parents"].tolist() == list(range(-1, 19_999))


@pytest.mark.parametrize("protocol", [0, 1, 4])
def test_notes_beside_pickles_are_left_alone_and_a_pickle_may_be_called_txt(tmp_path, protocol):
    written(tmp_path, "These are jets.", "README.txt")
    for name in ("a.pkl", "jets.txt", "jets"):
        (tmp_path / name).write_bytes(pickle.dumps((random_trees(0, 3), [0, 1, 1]), protocol))
    assert [len(loader.Trees(tmp_path / name)) for name in ("", "jets.txt", "jets")] == [3, 3, 3]


def test_the_command_takes_a_treebank(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    written(tmp_path, PENN)
    for line in ("convert . -o store", "inspect store --plot", "bench a.txt --epochs 1"):
        assert main(line.split()) == 0
    assert "fill      fixed" in capsys.readouterr().out


@pytest.mark.parametrize("start", ["", "\ufeff\n "])
def test_a_treebank_of_any_suffix_is_told_by_its_bracket(tmp_path, start):
    (tmp_path / "22.auto.clean").write_text(f"{start}(S (NN rain) (VB fell))\n", encoding="utf-8")
    assert loader.Trees(tmp_path / "22.auto.clean").vocabulary["words"] == ["", "rain", "fell"]
