"""Extraction overlaps reading, computing and writing, on any device."""

import threading
from types import SimpleNamespace

import numpy as np

from mvpipe.data.store.rows import RowEntry, read_entries
from mvpipe.data.store.shards import Row, write_shard
from mvpipe.features import Engine
from mvpipe.pipeline.extraction import tasks


def test_other_shards_are_read_and_written_during_computation(tmp_path, monkeypatch):
    views = np.random.default_rng(0).integers(0, 256, (3, 2, 8, 8), np.uint8)
    shards = [
        read_entries(write_shard(tmp_path / "views", [Row.from_array(str(index), array)]))
        for index, array in enumerate(views)
    ]
    is_written, is_read, read_array = threading.Event(), threading.Event(), RowEntry.read_array
    is_computing = threading.Event()

    class SlowEngine(Engine):
        """The middle shard's computation lasts until the first is written and the last is read."""

        spec = SimpleNamespace(view_shape=(8, 8), precision="fp32", device="cuda")
        width = 1

        def _compute_features(self, batch):
            if np.array_equal(batch, views[1]):
                is_computing.set()
                assert is_written.wait(30) and is_read.wait(30)
            return batch.sum((1, 2), np.float32)[:, None]

    def read_last_shard_late(entry):
        if entry is shards[2]["2"]:
            assert is_computing.wait(30)
            is_read.set()
        return read_array(entry)

    def write_shard_late(directory, rows):
        assert is_computing.wait(30)
        is_written.set()
        return write_shard(directory, rows)

    monkeypatch.setattr(RowEntry, "read_array", read_last_shard_late)
    monkeypatch.setattr(tasks, "write_shard", write_shard_late)
    paths = tasks.run_pipelined(SlowEngine(), shards, tmp_path / "features")
    features = [read_entries(path)[str(index)].read_array() for index, path in enumerate(paths)]
    assert np.array_equal(features, views.sum((2, 3))[..., None])
