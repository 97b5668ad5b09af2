import math
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
import torch
from torch import nn

from mvpipe.data import MvpipeError
from mvpipe.models import cuda_graph
from mvpipe.models.batches import BatchReader
from mvpipe.models.determinism import seed_torch
from mvpipe.models.devices import select_training_device
from mvpipe.models.heads.layers import select_views
from mvpipe.models.optimisation import compute_rate_factor
from mvpipe.models.registry import HEADS
from mvpipe.models.sampling import sample_balanced, sample_epoch
from mvpipe.models.settings import TrainingSettings, resolve_settings
from mvpipe.models.training import fit

cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
DEVICES = ["cpu", pytest.param("cuda", marks=cuda)]
ALL_EXTRAS = {"augment": True, "views_per_step": 2, "view_loss": 1, "weight_averaging": 0.75}
ALL_EXTRAS |= {"head_epochs": 1, "contrast": 0.5, "view_dropout": 0.1}


class Encoder(nn.Module):
    """A backbone with a frozen layer, running statistics and dropout from torch's global RNG."""

    width, is_capturable = 8, True

    def __init__(self):
        super().__init__()
        with seed_torch(0):
            first, second = nn.Conv2d(1, 4, 3).requires_grad_(False), nn.Conv2d(4, 8, 3)
        self.layers = nn.Sequential(first, second, nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout(0.1))

    def forward(self, views):
        return self.layers(views[:, None] / 255).mean((2, 3))


def make_striped_views(views):
    images = np.random.default_rng(0).integers(0, 60, (32, views, 8, 8), np.uint8)
    images[0::2, :, ::2] += 190
    images[1::2, :, :, ::2] += 190
    return images, np.arange(32) % 2


def interrupt_at(last):
    def report_progress(done, total):
        if done == last:
            raise InterruptedError

    return report_progress


def test_seed_determines_bytes_across_threads(synthetic, tmp_path):
    features, labels = synthetic.make_clusters()

    def train_model(job):
        return synthetic.serialise_model(
            synthetic.fit_head("hrge", features, labels, seed=job % 2), tmp_path / str(job)
        )

    state = torch.get_rng_state()
    baseline = train_model(0)
    with ThreadPoolExecutor(2) as pool:
        other, same = pool.map(train_model, [1, 2])
    assert baseline == same != other
    assert torch.equal(torch.get_rng_state(), state)
    assert not torch.are_deterministic_algorithms_enabled()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("optimiser", "extras"), [("adamw", ALL_EXTRAS), ("sgd", {})])
def test_resumed_run_gives_identical_bytes(synthetic, tmp_path, optimiser, extras, device):
    def train_model(name, **options):
        encoder, overrides = Encoder(), {"epochs": 4, "optimiser": optimiser, **extras}
        options |= {"encoder": encoder, "mode": "end-to-end", "device": device}
        model = synthetic.fit_head("3dviewgraph", *make_striped_views(3), overrides, **options)
        weights = [value.tolist() for value in encoder.state_dict().values()]
        return synthetic.serialise_model(model, tmp_path / name), weights

    with pytest.raises(InterruptedError):
        train_model("interrupted", checkpoint=tmp_path / "state", progress=interrupt_at(10))
    steps = []
    resumed = train_model(
        "resumed", checkpoint=tmp_path / "state", progress=lambda *args: steps.append(args)
    )
    assert steps == [(step, 16) for step in range(9, 17)]
    assert (
        resumed
        == train_model("uninterrupted")
        == train_model("finished", checkpoint=tmp_path / "state")
    )


@pytest.mark.parametrize("fault", ["truncated", "flipped", "empty", "another seed"])
def test_invalid_checkpoint_is_discarded(synthetic, tmp_path, fault):
    data, state = synthetic.make_clusters(), tmp_path / "state"
    with pytest.raises(InterruptedError):
        seed = int(fault == "another seed")
        synthetic.fit_head("maxpool", *data, seed=seed, checkpoint=state, progress=interrupt_at(10))
    (path,) = state.iterdir()
    intact = path.read_bytes()
    flipped = intact[:-9] + bytes([intact[-9] ^ 1]) + intact[-8:]
    path.write_bytes(
        {"truncated": intact[:-50], "flipped": flipped, "empty": b""}.get(fault, intact)
    )
    steps = []
    model = synthetic.fit_head(
        "maxpool", *data, checkpoint=state, progress=lambda done, _: steps.append(done)
    )
    assert steps[0] == 1
    assert synthetic.serialise_model(model, tmp_path / "a") == synthetic.serialise_model(
        synthetic.fit_head("maxpool", *data), tmp_path / "b"
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("mode", "head", "views"), [("finetune", "meanpool", 1), ("end-to-end", "hrge", 6)]
)
def test_encoder_is_trained_in_place(synthetic, mode, head, views, device):
    encoder, before, (images, labels) = Encoder(), Encoder(), make_striped_views(views)
    overrides = {"min_steps": 80}
    model = synthetic.fit_head(
        head, images, labels, overrides, encoder=encoder, mode=mode, device=device
    )
    assert (model.apply(images, encoder=encoder).probabilities.argmax(1) == labels).all()
    assert torch.equal(encoder.layers[0].weight.cpu(), before.layers[0].weight)
    assert not torch.equal(encoder.layers[1].weight.cpu(), before.layers[1].weight)


def test_streams_only_requested_rows_from_hdf5(synthetic, tmp_path):
    features, labels = synthetic.make_clusters(700)
    features, cameras, reads = features.astype(np.float16), synthetic.make_ring(6), []
    options = {"head": "maxpool", "classes": ["a", "b", "c"], "cameras": cameras}
    options["settings"] = synthetic.resolve_settings("maxpool", cameras)
    arguments = labels, np.arange(525), np.arange(525, 600)

    class RecordingDataset(h5py.Dataset):
        def __getitem__(self, rows):
            reads.append(rows)
            return super().__getitem__(rows)

    with h5py.File(tmp_path / "features.h5", "w") as file:
        dataset = RecordingDataset(file.create_dataset("features", data=features).id)
        streamed = fit(dataset, *arguments, **options)
    assert max(map(len, reads)) <= 256 and max(map(max, reads)) < 600
    in_memory = fit(features, *arguments, **options)
    assert synthetic.serialise_model(streamed, tmp_path / "a") == synthetic.serialise_model(
        in_memory, tmp_path / "b"
    )


@cuda
@pytest.mark.parametrize("head", HEADS)
def test_resident_and_streamed_features_give_identical_bytes(
    synthetic, tmp_path, monkeypatch, head
):
    resident = synthetic.serialise_model(
        synthetic.fit_head(head, *synthetic.make_clusters(), device="cuda"), tmp_path / "a"
    )
    monkeypatch.setattr(BatchReader, "preload_to_device", lambda self: None)
    assert (
        synthetic.serialise_model(
            synthetic.fit_head(head, *synthetic.make_clusters(), device="cuda"), tmp_path / "b"
        )
        == resident
    )


@cuda
@pytest.mark.parametrize("head", HEADS)
def test_cuda_graph_and_direct_calls_give_identical_bytes(synthetic, tmp_path, monkeypatch, head):
    def train_model(name):
        options = {"encoder": Encoder(), "mode": "end-to-end", "device": "cuda"}
        model = synthetic.fit_head(head, *make_striped_views(6), ALL_EXTRAS, **options)
        return synthetic.serialise_model(model, tmp_path / name)

    replayed = train_model("replayed")
    monkeypatch.setattr(cuda_graph, "WARMUP_CALL_COUNT", math.inf)
    assert train_model("direct") == replayed


@pytest.mark.parametrize("head", HEADS)
def test_every_head_learns_from_view_subsets(synthetic, head):
    encoder, (images, labels), view_counts = Encoder(), make_striped_views(6), set()
    encoder.register_forward_pre_hook(
        lambda module, args: view_counts.add(len(args[0])) if module.training else None
    )
    overrides = {"views_per_step": 2, "head_epochs": 1, "min_steps": 24}
    model = synthetic.fit_head(head, images, labels, overrides, encoder=encoder, mode="end-to-end")
    assert view_counts == {16 * 2}
    assert [entry["epoch"] for entry in model.history] == [1, 2, 3]
    probabilities = model.apply(images, encoder=encoder).probabilities
    assert (probabilities.argmax(1) == labels).all()
    np.testing.assert_allclose(model.apply(model.features).probabilities, probabilities, atol=0.01)


def test_weight_averaging_gives_the_mean_of_the_last_steps(synthetic):
    encoder, snapshots = Encoder(), []
    convolution, norm = encoder.layers[1:3]

    def copy_state():
        return torch.cat([convolution.weight.detach().ravel(), norm.running_var])

    options = {"encoder": encoder, "progress": lambda *_: snapshots.append(copy_state())}
    synthetic.fit_head("maxpool", *make_striped_views(2), {"weight_averaging": 0.75}, **options)
    torch.testing.assert_close(copy_state(), torch.stack(snapshots[4:]).mean(0))


def test_training_tolerates_the_fp32_precision_api(synthetic):
    options = torch.backends.cudnn.conv
    previous, options.fp32_precision = options.fp32_precision, "ieee"
    try:
        synthetic.fit_head("maxpool", *make_striped_views(1), encoder=Encoder())
        assert options.fp32_precision == "ieee"
    finally:
        options.fp32_precision = previous


def test_cpu_fallback_for_mps_is_reported():
    device, notice = select_training_device("mps")
    assert device == "cpu" and "CPU" in notice
    assert select_training_device("cuda") == ("cuda", "")


def test_prefetching_preserves_order(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda self: self)
    inputs = np.arange(120).reshape(20, 2, 3)
    row_batches = np.random.default_rng(0).integers(20, size=(30, 4))
    batches = BatchReader(inputs, torch.device("cpu"))._prefetch_batches(row_batches)
    np.testing.assert_array_equal(torch.stack(list(batches)), inputs[row_batches])


def test_gpu_and_cpu_view_selection_agree(monkeypatch):
    views = torch.arange(24.0).reshape(2, 4, 3).requires_grad_()
    for is_cpu in (True, False):
        monkeypatch.setattr(torch.Tensor, "is_cpu", is_cpu)
        for indices in (torch.tensor([[3, 3, 0]]), torch.tensor([[1, 2], [0, 0]])):
            assert torch.equal(select_views(views, indices), views[[[0], [1]], indices])


def test_validation_does_not_change_weights(synthetic, tmp_path):
    features, labels = synthetic.make_clusters()
    validated = synthetic.fit_head("hrge", features, labels)
    baseline = synthetic.fit_head("hrge", features[:36], labels[:36], train_rows=np.arange(36))
    assert baseline.temperature == 1 and baseline.history[-1]["validation_accuracy"] is None
    first, second = (
        synthetic.serialise_model(validated, tmp_path / "a"),
        synthetic.serialise_model(baseline, tmp_path / "b"),
    )
    assert first["head.safetensors"] == second["head.safetensors"]


@pytest.mark.parametrize("labels", [[0], [0, 1, 2], [0] * 30 + [2]], ids=len)
def test_default_settings_learn_single_shape_classes(synthetic, labels):
    settings = {"min_steps": 60}
    features, labels = synthetic.make_clusters(len(labels), 1)[0], np.array(labels)
    model = synthetic.fit_head(
        "3dviewgraph", features, labels, settings, train_rows=np.arange(len(labels))
    )
    outputs = model.apply(features)
    assert (outputs.probabilities.argmax(1) == labels).all() and not outputs.unsure.any()
    np.testing.assert_allclose(np.linalg.norm(outputs.descriptors, axis=1), 1, atol=1e-5)


def test_default_settings_learn_a_rare_class(synthetic):
    features, labels = synthetic.make_clusters(2000, classes=2)
    cameras, train_rows = synthetic.make_ring(6), np.r_[1, 0:2000:2]  # 1 shape against 1,000
    model = fit(
        features,
        labels,
        train_rows,
        train_rows[:0],
        head="3dviewgraph",
        settings=resolve_settings("3dviewgraph", {"epochs": 2, "patterns": 16}, cameras),
        classes=["common", "rare"],
        cameras=cameras,
    )
    predictions = model.apply(features, np.sort(train_rows)).probabilities.argmax(1)
    np.testing.assert_array_equal(predictions, labels[np.sort(train_rows)])


@pytest.mark.parametrize("row", [3, 47, None], ids=["in training", "in validation", "diverged"])
def test_non_finite_values_raise(synthetic, row):
    (features, labels), overrides = (
        synthetic.make_clusters(),
        {"optimiser": "sgd", "learning_rate": 1e30},
    )
    if row:
        features[row, 0, 0], overrides = np.nan, {}
    with pytest.raises(MvpipeError, match="NaN"):
        synthetic.fit_head("maxpool", features, labels, overrides)


def test_inconsistent_inputs_are_rejected(synthetic):
    features, labels = synthetic.make_clusters()
    with pytest.raises(MvpipeError, match="no training shapes"):
        synthetic.fit_head("maxpool", features, labels, train_rows=np.arange(0))
    with pytest.raises(MvpipeError, match="5 cameras"):
        synthetic.fit_head("maxpool", features, labels, cameras=synthetic.make_ring(5))
    with pytest.raises(MvpipeError, match="has no class"):
        synthetic.fit_head("maxpool", features, labels - 1)


def test_epoch_sampling_follows_balance():
    labels, rng = np.repeat([0, 1, 3], [80, 9, 1]), np.random.default_rng(0)
    assert sorted(sample_epoch(labels, 9, 10, 0, rng).ravel()) == list(range(90))
    counts = np.bincount(labels[sample_epoch(labels, 90, 10, 1, rng).ravel()])
    np.testing.assert_allclose(counts, [300, 300, 0, 300], atol=12)
    assert np.bincount(labels[sample_balanced(np.arange(90), labels, 11)]).tolist() == [5, 5, 0, 1]


def test_learning_rate_schedules():
    halving = TrainingSettings(schedule="step", epochs=30, step_epochs=10)
    assert [compute_rate_factor(halving, step, 5) for step in (0, 49, 50, 149)] == [1, 1, 0.5, 0.25]
    cycle = [compute_rate_factor(TrainingSettings(epochs=10), step, 10) for step in range(100)]
    assert 0 < cycle[-1] < cycle[0] < 0.1 and 0.99 < max(cycle) <= 1
