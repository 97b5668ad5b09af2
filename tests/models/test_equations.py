"""Compare the two papers' heads with literal, per-view transcriptions of their equations."""

import numpy as np
import pytest
import torch

from mvpipe.models.heads.cameras import find_nearest_cameras, is_ring, sample_farthest_cameras
from mvpipe.models.heads.hrge import HRGE
from mvpipe.models.heads.viewgraph import ViewGraph


def randomise_state(head):
    """Convert `head` to float64, randomise its state, and return the state as arrays."""
    generator = torch.Generator().manual_seed(0)
    state = head.double().eval().state_dict()
    for key, value in state.items():
        if key.endswith("running_var"):
            value.uniform_(0.5, 2, generator=generator)
        elif value.is_floating_point() and key != "spatial_similarity":
            value.normal_(0, 0.5, generator=generator)
    return {key: value.numpy() for key, value in state.items()}


def softmax(x):
    return np.exp(x - np.max(x)) / np.exp(x - np.max(x)).sum()


def leaky_relu(x):
    return np.where(x > 0, x, 0.2 * x)


def apply_linear(w, name, x):
    return w[f"{name}.weight"] @ x + w[f"{name}.bias"]


def apply_linear_norm(w, name, x):
    """Apply a linear layer, and its batch norm if it has one."""
    x = apply_linear(w, f"{name}.0", x)
    if f"{name}.1.weight" not in w:
        return x
    x = (x - w[f"{name}.1.running_mean"]) / np.sqrt(w[f"{name}.1.running_var"] + 1e-5)
    return x * w[f"{name}.1.weight"] + w[f"{name}.1.bias"]


def evaluate_viewgraph(
    w, f, u, sigma=10, attention="full", latent=True, aggregate="", stabilise=False
):
    views = range(len(f))
    d = [
        (softmax if latent else np.array)(apply_linear_norm(w, "to_patterns", f[j])) for j in views
    ]
    s = [[np.exp(-sigma * 0.5 * (1 - u[j] @ u[k])) for k in views] for j in views]
    pair = np.add if aggregate == "sum" else np.outer
    c = [sum(s[j][k] * pair(d[j], d[k]) for k in views) for j in views]
    w_f = w["classify.weight"] ** (attention != "no-wf")
    scores = []
    for j in views:
        projected = w["w_c.weight"] @ c[j] ** (attention != "no-cj")
        projected = projected if aggregate == "sum" else projected @ w["omega_c.weight"][0]
        inner = projected + w_f @ w["omega_f.weight"][0] + w["b"]
        scores.append(w["omega.weight"][0] @ np.tanh(inner))
    alpha = np.ones(len(f)) if attention == "none" else softmax(np.array(scores))
    summary = sum(alpha[j] * c[j] for j in views).ravel()
    if stabilise:
        summary = np.sign(summary) * np.sqrt(np.abs(summary))
        summary /= np.linalg.norm(summary)
    summary = {"mean": f.mean(0), "max": f.max(0)}.get(aggregate, summary)
    descriptor = 1 / (1 + np.exp(-apply_linear_norm(w, "describe", summary)))
    return apply_linear(w, "classify", descriptor), descriptor, alpha


@pytest.mark.parametrize("stabilise", [False, True])
@pytest.mark.parametrize(
    "overrides",
    [{}, {"sigma": 0}, {"sigma": 5}, {"latent": False}]
    + [{"attention": value} for value in ("none", "no-cj", "no-wf")]
    + [{"aggregate": value} for value in ("sum", "mean", "max")],
    ids=str,
)
def test_3dviewgraph_matches_equations(synthetic, overrides, stabilise):
    cameras = synthetic.make_dodecahedron()
    head = ViewGraph(
        7, 4, torch.tensor(cameras), patterns=5, width=6, stabilise=stabilise, **overrides
    )
    weights, shapes = randomise_state(head), np.random.default_rng(1).normal(size=(2, 20, 7))
    with torch.no_grad():
        output = head(torch.tensor(shapes))
    for index, shape in enumerate(shapes):
        expected = evaluate_viewgraph(weights, shape, cameras, stabilise=stabilise, **overrides)
        for actual, reference in zip(output, expected, strict=False):
            if actual is not None:
                np.testing.assert_allclose(actual[index], reference, atol=1e-4)


def evaluate_pairwise(w, name, x):
    first = np.hstack([w[f"{name}.first.weight"], w[f"{name}.second.weight"]])
    updated = []
    for x_i in x:
        hidden = [leaky_relu(first @ np.r_[x_i, x_j] + w[f"{name}.first.bias"]) for x_j in x]
        hidden = np.array([leaky_relu(apply_linear(w, f"{name}.middle", pair)) for pair in hidden])
        weights = np.ones(len(x))
        if f"{name}.score.weight" in w:
            weights = len(x) * softmax(hidden @ w[f"{name}.score.weight"][0])
        total = sum(
            a * apply_linear(w, f"{name}.last", pair)
            for a, pair in zip(weights, hidden, strict=True)
        )
        updated.append(leaky_relu(apply_linear_norm(w, f"{name}.fuse", np.r_[x_i, total])))
    return np.array(updated)


def evaluate_neighbouring(w, name, x, reduction):
    triples = [np.array([x[i], x[i - 1], x[(i + 1) % len(x)]]) for i in range(len(x))]
    h = {
        "learned": lambda triple: leaky_relu(apply_linear(w, f"{name}.relate", triple.ravel())),
        "max": lambda triple: triple.max(0),
        "mean": lambda triple: triple.mean(0),
        "identity": lambda triple: triple[0],
    }
    return np.array([h[reduction](triple) for triple in triples])


def evaluate_hrge(w, x, levels=0, variant="full", neighbours="learned", normalise=True, **_):
    pooled = []
    if "project.0.weight" in w:
        x = np.array([leaky_relu(apply_linear_norm(w, "project", view)) for view in x])
    if variant == "pr":
        x = evaluate_pairwise(w, "pairwise.0", x)
    if variant == "nr":
        x = evaluate_neighbouring(w, "neighbouring.0", x, neighbours)
    for level in range((levels or {12: 2, 6: 1}[len(x)]) if variant == "full" else 0):
        x = evaluate_pairwise(w, f"pairwise.{level}", x)
        pooled.append(x.max(0))
        x = evaluate_neighbouring(w, f"neighbouring.{level}", x, neighbours)[1::2]
    pooled.append(x.max(0))
    descriptor = np.concatenate([f / np.linalg.norm(f) if normalise else f for f in pooled])
    return apply_linear(w, "classify", descriptor), descriptor


@pytest.mark.parametrize("views", [12, 6])
@pytest.mark.parametrize(
    "overrides",
    [{}, {"levels": 1}, {"normalise": False}, {"attention": True}, {"project": True}]
    + [{"variant": value} for value in ("baseline", "pr", "nr")]
    + [{"neighbours": value} for value in ("max", "mean", "identity")],
    ids=str,
)
def test_hrge_matches_equations(synthetic, overrides, views):
    sizes = {"width": 6, "relation_width": 5, "project": False, "scale": 1}
    head = HRGE(7, 4, torch.tensor(synthetic.make_ring(views)).float(), **sizes | overrides)
    weights, shapes = randomise_state(head), np.random.default_rng(1).normal(size=(2, views, 7))
    with torch.no_grad():
        output = head(torch.tensor(shapes))
    for index, shape in enumerate(shapes):
        for actual, reference in zip(
            output, evaluate_hrge(weights, shape, **overrides), strict=False
        ):
            np.testing.assert_allclose(actual[index], reference, atol=1e-8)


def test_is_ring_requires_even_spacing_and_order(synthetic):
    ring = torch.tensor(synthetic.make_ring(12)).float()
    assert is_ring(ring) and is_ring(ring.flip(0)) and is_ring(ring[:, [2, 0, 1]])
    assert not is_ring(ring[:7])
    assert not is_ring(ring[torch.arange(12) * 5 % 12])
    assert not is_ring(torch.tensor(synthetic.make_dodecahedron()).float())


def test_dodecahedron_neighbours_are_adjacent_and_unordered(synthetic):
    cameras = torch.tensor(synthetic.make_dodecahedron()).float()
    cosines = (cameras[find_nearest_cameras(cameras, 4)] * cameras[:, None]).sum(-1)
    np.testing.assert_allclose(cosines, [[1] + [5**0.5 / 3] * 3] * 20, atol=1e-6)
    assert len(set(sample_farthest_cameras(cameras).tolist())) == 10

    head, views = HRGE(7, 4, cameras).eval(), torch.randn(2, 20, 7)
    assert [len(level.index) for level in head.neighbouring] == [10, 5]
    before = head(views).logits
    for level in head.neighbouring:
        level.index = level.index[:, [0, 3, 1, 2]]
    torch.testing.assert_close(head(views).logits, before)
