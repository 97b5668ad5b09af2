import random
from collections import Counter, defaultdict

import numpy as np
import pytest

from mvpipe.data.datasets import Shape, assign_splits
from mvpipe.data.source import Source


def make_item(name, geometry=None, label=None, **fields):
    label = name.split("/")[0] if label is None else label
    return Shape(name, Source("", name), label, **fields), geometry or f"mesh of {name}"


def make_signature(geometry):
    """Return a random signature. Geometries "a~1" and "a~2" are rounded copies of "a"."""
    original, copy = random.Random(geometry.partition("~")[0]), random.Random(geometry)
    return [original.random() + 1e-7 * copy.random() for _ in range(7)]


def assign_items(items, make_signature=make_signature, **options):
    shapes, geometries = [shape for shape, _ in items], [geometry for _, geometry in items]
    return assign_splits(shapes, geometries, list(map(make_signature, geometries)), **options)


def get_splits(items, **options):
    result = assign_items(items, **options)
    return {
        shape.id: "val" if is_validation else split
        for (shape, _), split, is_validation in zip(
            items, result.splits, result.validation, strict=True
        )
    }


def make_items(count, seed=0, class_count=4, **fields):
    return [
        make_item(f"c{i % class_count}/{i // class_count}.off", f"{seed} {i}", **fields)
        for i in range(count)
    ]


@pytest.mark.parametrize("make_signature", [make_signature, lambda _: []], ids=["mesh", "images"])
def test_split_fractions_hold_in_each_class(make_signature):
    splits = get_splits(make_items(8000), make_signature=make_signature)
    for label in ("c0", "c1", "c2", "c3"):
        class_splits = [split for name, split in splits.items() if name.startswith(label)]
        assert class_splits.count("test") / 2000 == pytest.approx(0.2, abs=0.03)
        assert class_splits.count("val") / 2000 == pytest.approx(0.08, abs=0.02)


@pytest.mark.parametrize("seed", range(5))
def test_adding_shapes_copies_and_exports_keeps_splits(seed):
    items = make_items(400, seed)
    before = get_splits(items[:200])
    copies = [
        make_item(f"{s.label}/!copy {i}.off", f"{g}~{i}") for i, (s, g) in enumerate(items[:150])
    ]
    exports = [make_item(s.id.replace(".off", ".STL")) for s, _ in items[25:100]]
    after = items + copies + exports
    random.Random(seed).shuffle(after)
    assert before.items() <= get_splits(after).items()


def test_renaming_keeps_splits():
    items = make_items(200)
    renamed = [make_item(f"{shape.label}/new {i}.off", g) for i, (shape, g) in enumerate(items)]
    assert list(get_splits(items).values()) == list(get_splits(renamed).values())


def test_adding_group_members_keeps_splits():
    items = [make_item(f"c/{i}.off", group=f"g{i % 100}") for i in range(400)]
    assert get_splits(items[:100]).items() <= get_splits(items).items()


@pytest.mark.parametrize("seed", range(20))
def test_components_share_a_split_and_every_class_is_trained(seed):
    rng = random.Random(seed)
    size = rng.choice([3, 10, 100, 300])
    names = {
        f"c{rng.randrange(5)}/{rng.randrange(size)}{rng.choice(['.off', '.stl'])}"
        for _ in range(size)
    }
    items = [
        make_item(
            name, f"{seed} {rng.randrange(2 * size)}", group=rng.choice([""] * 20 + ["x", "y"])
        )
        for name in sorted(names)
    ]
    splits, splits_by_key = get_splits(items), defaultdict(set)
    folds = dict(zip(splits, assign_items(items).folds, strict=False))
    for shape, geometry in items:
        for key in (geometry, shape.id[:-4], shape.group or shape.id):
            splits_by_key[key].add((splits[shape.id], folds.get(shape.id)))
    assert all(len(values) == 1 for values in splits_by_key.values())
    assert {s.label for s, _ in items if splits[s.id] == "train"} == {s.label for s, _ in items}


def test_formats_in_separate_directories_share_a_split():
    items = [make_item(f"{f}/{i}.{f}", label="nut") for i in range(100) for f in ("stl", "step")]
    splits = get_splits(items)
    assert all(splits[f"stl/{i}.stl"] == splits[f"step/{i}.step"] for i in range(100))
    assert set(splits.values()) == {"train", "val", "test"}


def test_repeated_base_names_are_not_grouped():
    distinct = [make_item(f"c/{i}.obj", str(i)) for i in range(100)]
    repeated = [make_item(f"c/{i}/model.obj", str(i)) for i in range(100)]
    assert list(get_splits([*repeated, make_item("c/0/model.stl")]).values())[:100] == list(
        get_splits(distinct).values()
    )


@pytest.mark.parametrize("split", ["", "train"])
def test_copies_share_a_split_and_validation(split):
    items = [
        make_item(f"c{i % 4}/{i} {copy}.off", f"{i}~{copy}", split=split)
        for i in range(120)
        for copy in range(4)
    ]
    splits = np.reshape(list(get_splits(items).values()), (120, 4))
    assert (splits == splits[:, :1]).all()
    assert set(splits[:, 0]) == ({"train", "val"} if split else {"train", "val", "test"})


def test_class_with_one_draw_keeps_half_of_its_shapes_in_train(monkeypatch):
    monkeypatch.setattr("mvpipe.data.datasets.splits.PROJECTION", [0] * 7)
    assert Counter(assign_items(make_items(200)).splits) == {"train": 100, "test": 100}


@pytest.mark.parametrize("seed", range(10))
def test_tiny_train_split_still_gets_validation(seed):
    items = make_items(4, seed, class_count=2, split="train")
    assert 1 <= sum(assign_items(items).validation) <= 2
    assert not any(assign_items(make_items(4, seed, split="train")).validation)


def test_small_classes_are_all_trained_on_and_cross_validated():
    items = [*make_items(36, class_count=6), make_item("new.off", label="")]
    result = assign_items(items)
    assert result.splits == ["train"] * 36 + [""]
    assert not any(result.validation)
    assert result.folds[36] == -1
    assert sorted(Counter(result.folds[:36]).values()) == [7, 7, 7, 7, 8]
    assert all(set(result.folds[label:36:6]) == set(range(5)) for label in range(6))
    assert "all 36 labelled shapes, and 5-fold" in result.notes[0]
    assert assign_items(items[::-1]).folds == result.folds[::-1]


@pytest.mark.parametrize(
    ("count", "class_count", "copy_count", "split", "expected"),
    [
        (99, 2, 1, "", True),
        (100, 10, 1, "", False),
        (180, 20, 1, "", True),
        (50, 2, 4, "", True),
        (36, 6, 1, "train", False),
    ],
)
def test_cross_validation_rule_counts_distinct_shapes(
    count, class_count, copy_count, split, expected
):
    items = [
        make_item(f"{shape.id} {copy}.off", f"{geometry}~{copy}", split=split)
        for shape, geometry in make_items(count, class_count=class_count)
        for copy in range(copy_count)
    ]
    result = assign_items(items)
    assert bool(result.folds) == expected
    assert any(result.validation) != expected


def test_few_rare_classes_do_not_cause_cross_validation():
    items = make_items(200, class_count=2)
    rare = [make_item(f"rare {index}/a.off") for index in range(10)]
    assert get_splits(items + rare) == get_splits(items) | {shape.id: "train" for shape, _ in rare}


@pytest.mark.parametrize("seed", range(30))
def test_every_fold_is_filled_and_leaves_every_class_in_training(seed):
    rng = random.Random(seed)
    items = [
        make_item(f"c{rng.randrange(6)}/{i}.off", group=rng.choice(["", "", "", "x", "y"]))
        for i in range(rng.randrange(12, 25))
    ]
    labels, folds = (
        np.array([shape.label for shape, _ in items]),
        np.array(assign_items(items).folds),
    )
    assert 1 <= folds.max() <= 4
    for fold in range(folds.max() + 1):
        assert fold in folds
        assert set(labels[folds != fold]) == set(labels)


def test_class_with_one_shape_is_named_and_never_held_out():
    result = assign_items([*make_items(6, class_count=2), make_item("rare/a.off")])
    assert result.folds[-1] == -1
    assert "omits 1 class with too few distinct shapes: rare." in result.notes[1]
    result = assign_items(make_items(4))
    assert (result.splits, result.folds) == (["train"] * 4, [])


def test_class_with_no_training_shapes_is_named_except_in_psb():
    items = [*make_items(40, split="train"), make_item("c0/t.off", split="test")]
    items += [make_item("sofa/a.off", split="test"), make_item("tent/a.off", split="val")]
    (note,) = assign_items(items).notes
    assert "2 classes in test or val: sofa, tent." in note
    assert assign_items(items, protocol="psb").notes == []


def test_given_split_is_kept_and_validation_is_subset_of_train():
    items = make_items(500, split="train") + [
        make_item(f"c0/t{i}.off", split="test") for i in range(50)
    ]
    result = assign_items(items)
    assert result.splits == [shape.split for shape, _ in items]
    assert 30 < sum(result.validation[:500]) < 70
    assert not any(result.validation[500:])
    assert result.notes == []


def test_given_validation_split_is_not_extended():
    result = assign_items([*make_items(100, split="train"), make_item("c0/v.off", split="val")])
    assert result.validation == [False] * 100 + [True]


def test_new_copy_inherits_given_split():
    given = [make_item(f"c/{i}.off", str(i), split=["train", "test"][i % 2]) for i in range(40)]
    result = assign_items(given + [make_item(f"c/copy {i}.off", f"{i}~") for i in range(40)])
    assert result.splits[:40] == result.splits[40:]
    assert result.validation[:40] == result.validation[40:] == assign_items(given).validation


def test_copies_across_given_splits_are_reported():
    duplicates = [
        make_item(f"c/{s}/{i}.off", f"{i}~{s}", split=s)
        for i in range(3)
        for s in ("train", "test")
    ]
    (note,) = assign_items(duplicates).notes
    assert "copies of 3 meshes" in note
    assert "c/train/0.off and c/test/0.off" in note


def test_unlabelled_shapes_get_no_split():
    result = assign_items(
        [make_item("a.off", label=""), make_item("b.off", label="", split="train")]
    )
    assert (result.splits, result.validation) == (["", "train"], [False, False])
    assert assign_items([]).splits == []
