"""The CUDA engine's scheduling, on CPU tensors with fake streams, events and graphs."""

import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch.overrides import TorchFunctionMode

from mvpipe.features import EngineSpec
from mvpipe.features.cuda_engine import CudaEngine

thread_state = threading.local()


class FakeStream:
    """`ordered` holds the ids of the writes that complete before this stream's next operation."""

    def __init__(self):
        self.ordered = set()

    def wait_stream(self, other):
        self.ordered |= other.ordered

    wait_event = wait_stream

    def synchronize(self):
        pass


class FakeEvent:
    def __init__(self, blocking=False):
        self.ordered = set()

    def record(self):
        self.ordered = set(thread_state.stream.ordered)

    def synchronize(self):
        thread_state.host.wait_event(self)


class RaceDetector(TorchFunctionMode):
    """Fail if a tensor is read by a stream, or the host, that has not waited for its last write."""

    def __init__(self):
        super().__init__()
        self.writes, self.copy_count = defaultdict(set), 0
        thread_state.host = thread_state.stream = FakeStream()

    def __torch_function__(self, func, types, args=(), kwargs=None):
        result, stream = func(*args, **kwargs or {}), thread_state.stream
        if func is torch.Tensor.numpy:
            assert self.writes[args[0].untyped_storage().data_ptr()] <= stream.ordered
        elif func is torch.Tensor.copy_ or (func is torch.Tensor.to and kwargs):
            source = args[1] if func is torch.Tensor.copy_ else args[0]
            assert self.writes[source.untyped_storage().data_ptr()] <= stream.ordered
            write = object()
            self.writes[result.untyped_storage().data_ptr()] = {write}
            stream.ordered.add(write)
            self.copy_count += 1
        return result


@contextmanager
def use_fake_stream(stream):
    previous, thread_state.stream = getattr(thread_state, "stream", None), stream
    yield
    thread_state.stream = previous


@pytest.fixture
def open_fake_engine(monkeypatch, fake_cudnn, create_backbone):
    allocate = torch.empty
    monkeypatch.setattr(torch, "empty", lambda *a, pin_memory=False, **k: allocate(*a, **k))
    monkeypatch.setattr(torch.cuda, "Stream", FakeStream)
    monkeypatch.setattr(torch.cuda, "Event", FakeEvent)
    monkeypatch.setattr(torch.cuda, "stream", use_fake_stream)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", SimpleNamespace)
    monkeypatch.setattr(torch.cuda, "graph", lambda *_, **__: nullcontext())

    def open_engine(architecture, precision):
        model, backbone = create_backbone(architecture)
        engine = CudaEngine(EngineSpec(backbone, 32, False, "torch", "cpu", precision))
        if engine._graph is not None:
            engine._graph.replay = lambda: engine._output.copy_(engine._run_network(engine._input))
        return model, engine

    return open_engine


@pytest.mark.parametrize(
    ("architecture", "precision", "is_captured"),
    [
        ("test_resnet", "fp16", True),
        ("test_resnet", "fp32", True),
        ("test_convnext", "fp32", False),
    ],
)
def test_features_are_correct_and_streams_are_ordered(
    architecture, precision, is_captured, open_fake_engine, generate_views, compute_reference
):
    model, engine = open_fake_engine(architecture, precision)
    views = engine.allocate_views(engine.spec.batch_size + 5)
    views[:] = generate_views(*views.shape)
    with RaceDetector() as detector:
        actual = engine(views)
    assert detector.copy_count >= 6
    assert (engine._graph is not None) == is_captured
    expected = compute_reference(model, views)
    assert_allclose(actual, expected, atol={"fp16": 1e-2, "fp32": 1e-4}[precision] * expected.max())


def test_calls_are_enqueued_while_others_wait(open_fake_engine, generate_views, monkeypatch):
    _, engine = open_fake_engine("test_resnet", "fp32")
    shards = [generate_views(count, 32, 32, seed=count) for count in (25, 3, 12)]
    monkeypatch.setattr(FakeEvent, "synchronize", lambda _: None)
    expected = [engine(shard) for shard in shards]

    barrier = threading.Barrier(len(shards))  # no download completes until all are enqueued
    monkeypatch.setattr(FakeEvent, "synchronize", lambda _: barrier.wait(60))
    with ThreadPoolExecutor(len(shards)) as pool:
        for actual, features in zip(pool.map(engine, shards), expected, strict=True):
            assert_array_equal(actual, features)
