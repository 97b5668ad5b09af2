"""One training step of `3dviewgraph` and `hrge`, beside their equations as the papers print them.

A step is forward, backward and the optimiser's update. The literal forms are batched, use the
head's weights, and are checked against its logits before they are timed.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from context import BenchmarkContext
from harness import Row, format_speedup, time_call
from torch import Tensor
from torch.nn.functional import cross_entropy, leaky_relu, linear, normalize

from mvpipe.models.heads.hrge import HRGE
from mvpipe.models.heads.viewgraph import ViewGraph
from mvpipe.render import load_rig

VIEW_COUNT, FEATURE_COUNT, CLASS_COUNT = 12, 2048, 10
ROUND_COUNT = 6


def compute_viewgraph_logits(head: ViewGraph, views: Tensor) -> Tensor:
    patterns = head.to_patterns(views).softmax(-1)  # Eq. 2
    pairs = patterns[:, :, None, :, None] * patterns[:, None, :, None]  # (batch, V, V, N, N), Eq. 3
    correlations = (head.spatial_similarity[:, :, None, None] * pairs).sum(2)  # Eq. 5
    alpha = head.compute_attention(head.w_c(head.omega_c(correlations)[..., 0]))  # Eq. 6
    summary = (alpha[..., None] * correlations).sum(1).flatten(1)  # Eq. 7
    return head.classify(head.describe(head.normalise_power(summary)))  # Eq. 8


def compute_hrge_logits(head: Any, views: Tensor) -> Tensor:
    nodes, pooled = head.project(views), []
    for pairwise, neighbouring in zip(head.pairwise, head.neighbouring, strict=True):
        pairs = torch.cat(torch.broadcast_tensors(nodes[:, :, None], nodes[:, None]), -1)
        weight = torch.cat([pairwise.first.weight, pairwise.second.weight], 1)
        pairs = leaky_relu(linear(pairs, weight, pairwise.first.bias), 0.2)
        pairs = pairwise.last(leaky_relu(pairwise.middle(pairs), 0.2))  # Eq. 1
        nodes = pairwise.fuse(torch.cat([nodes, pairs.sum(2)], -1))  # Eq. 2 and 3
        pooled.append(normalize(nodes.amax(1)))  # Eq. 5
        triples = torch.cat([nodes, nodes.roll(1, 1), nodes.roll(-1, 1)], -1)
        nodes = leaky_relu(neighbouring.relate(triples), 0.2)[:, 1::2]  # Eq. 4
    return head.classify(head.scale * torch.cat([*pooled, normalize(nodes.amax(1))], -1))


def time_steps(context: BenchmarkContext) -> Iterator[Row]:
    torch.manual_seed(0)
    arguments = FEATURE_COUNT, CLASS_COUNT, torch.tensor(load_rig("ring12"), dtype=torch.float32)
    paper_hrge = HRGE(*arguments, width=2048, relation_width=2048, project=False)
    for name, head, compute_logits, batch_size, target in [
        ("`3dviewgraph`", ViewGraph(*arguments, patterns=128), compute_viewgraph_logits, 64, "5×"),
        ("`hrge`", HRGE(*arguments), compute_hrge_logits, 64, "2×"),
        ("`hrge` at the paper's width", paper_hrge, compute_hrge_logits, 6, "2×"),
    ]:
        batch_size = context.scale_count(batch_size)
        literal_seconds, seconds = _compare_steps(head, compute_logits, batch_size)
        yield Row(
            f"A step of {name}, batch {batch_size}",
            f"{1e3 * seconds:.0f} ms",
            f"literal: {1e3 * literal_seconds:.0f} ms",
            format_speedup(literal_seconds, seconds),
            target,
        )


def _compare_steps(
    head: torch.nn.Module, compute_logits: Callable[..., Tensor], batch_size: int
) -> list[float]:
    """Alternate steps of `compute_logits` and of `head`. Return the minimum seconds of each."""
    views = torch.randn(batch_size, VIEW_COUNT, FEATURE_COUNT)
    labels = torch.arange(batch_size) % CLASS_COUNT
    forwards = [partial(compute_logits, head, views), lambda: head(views).logits]
    with torch.no_grad():
        torch.testing.assert_close(forwards[0](), forwards[1](), atol=1e-2, rtol=1e-2)
    optimiser = torch.optim.AdamW(head.parameters(), 1e-5, fused=True)

    def run_step(forward: Callable[[], Tensor]) -> None:
        cross_entropy(forward(), labels).backward()
        optimiser.step()
        optimiser.zero_grad()

    rounds = [[time_call(run_step, forward) for forward in forwards] for _ in range(ROUND_COUNT)]
    return [min(durations) for durations in zip(*rounds[1:], strict=True)]
