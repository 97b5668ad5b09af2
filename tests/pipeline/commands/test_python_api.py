import re
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from torch.utils.data import DataLoader

from mvpipe.data import MvpipeError, open_views
from mvpipe.pipeline import FeatureDataset, ViewDataset

PYTHON_PAGE = Path(__file__).parents[3] / "docs" / "python.md"


def test_python_page_runs_without_main_guard(workspace, mutable_dataset, run_options, chair_path):
    code = "".join(re.findall(r"```python\n(.*?)```", PYTHON_PAGE.read_text("utf-8"), re.DOTALL))
    for original, replacement in {
        '"ring12"': '"ring6"',
        "size=224": "size=32",
        '"resnet50"': repr(run_options["backbone"]),
        '"hrge"': '"maxpool"',
        '{"epochs": 20}': repr(run_options["set"]),
        '"new/chair.off"': repr(str(chair_path)),
        '"new"': repr(str(chair_path.parent)),
    }.items():
        assert original in code
        code = code.replace(original, replacement)
    (mutable_dataset / "extra.off").write_text("OFF\n3 1 0\n0 0 0\n1 0 0\n0 1 1\n3 0 1 2\n")
    # Two engines are loaded here. Freeing the older one first must not corrupt a signal handler.
    epilogue = """
import gc, signal
del model; gc.collect(); search("chair_10", features=features.id); gc.collect()
signal.signal(signal.SIGINT, lambda *_: None); signal.raise_signal(signal.SIGINT)
"""
    Path("script.py").write_text(f"print('started')\n{code}{epilogue}", "utf-8")
    process = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert process.stdout.count("started") == 1 and "Traceback" not in process.stderr


def test_splits_partition_the_dataset(workspace):
    splits = ("train", "validation", "test")
    train, validation, test = (FeatureDataset(split=split) for split in splits)
    assert len(validation) and len(test) == 9
    assert sorted(train.ids + validation.ids + test.ids) == FeatureDataset().ids
    assert [test.classes[label] for _, label in test] == [id.split("/")[0] for id in test.ids]
    with pytest.raises(MvpipeError, match="Did you mean 'validation'"):
        ViewDataset(split="valid")


def test_items_match_stored_arrays(workspace, baseline):
    features, views = FeatureDataset(baseline.features.id[:5]), ViewDataset(baseline.views.id)
    with h5py.File(baseline.features.path / "features.h5") as file:
        np.testing.assert_array_equal(np.stack([array for array, _ in features]), file["features"])
    np.testing.assert_array_equal(views[-1][0], open_views(baseline.views.path)[views.ids[-1]])


def test_unlabelled_shapes_have_label_minus_one(parts_workspace):
    views = ViewDataset(workspace=parts_workspace)
    assert views.classes == [] and [label for _, label in views] == [-1] * 8


def test_spawned_loader_worker_yields_same_batches(workspace):
    combined = ViewDataset(split="test") + FeatureDataset(split="test")
    expected_batches = list(DataLoader(combined, batch_size=9))
    loader = DataLoader(combined, batch_size=9, num_workers=1, multiprocessing_context="spawn")
    for batch, expected_batch in zip(loader, expected_batches, strict=True):
        assert batch[0].equal(expected_batch[0]) and batch[1].equal(expected_batch[1])
