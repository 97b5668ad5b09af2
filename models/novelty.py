"""Flag the predictions that the training shapes do not support. See docs/labelling.md."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, one_hot

LENGTH_SCALE = 2.0  # of the kernel, over unit vectors
RIDGE = 0.1
VARIANCE_FLOOR = 0.1  # relative to the mean variance
RIVAL_WEIGHT = 0.15  # 0 detects unknown classes best, and 1 confusions of known ones
COPY_DISTANCE = 0.4  # covers most pairs of tessellations of one part

# The fraction of leave-one-out scores below the threshold, at up to three shapes a class and at
# very many. New shapes score higher, since their class has one more reference shape.
MAX_FLAG_RATE, MIN_FLAG_RATE = 0.16, 0.03
MIN_LIMIT, LIMIT_MARGIN = 0.5, 0.01  # of the threshold's upper limit
DEFAULT_THRESHOLD = 0.1  # if no class has two distinct shapes
UNLABELLED_WEIGHT = 60  # unlabelled shapes count as at most this many labelled ones


def pool_views(features: Tensor) -> Tensor:
    """Reduce (n, V, D) `features` to (n, D): the signed square root of the maximum."""
    maxima = features.float().amax(1)
    return maxima.sign() * maxima.abs().sqrt()


class NoveltyDetector(nn.Module):
    """Check the head's prediction by kernel ridge regression from a sample of training shapes.

    The regression's evidence for every class decays away from the sample. It reads backbone
    features, because training moves a head's descriptor of any input towards one of the classes.
    """

    centre: Tensor
    scale: Tensor
    known: Tensor  # (sample_count, D): the standardised sample, of unit length
    coefficients: Tensor  # (sample_count, classes)
    threshold: Tensor

    def __init__(self, sample_count: int, feature_count: int, class_count: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(feature_count))
        self.register_buffer("scale", torch.ones(feature_count))
        self.register_buffer("known", torch.zeros(sample_count, feature_count))
        self.register_buffer("coefficients", torch.zeros(sample_count, class_count))
        self.register_buffer("threshold", torch.tensor(DEFAULT_THRESHOLD))
        self._flag_rate, self._held_out_count = MAX_FLAG_RATE, 0

    def fit_reference(self, pooled: Tensor, labels: Tensor) -> None:
        """Fit the regression to `pooled` features, and the threshold to leave-one-out scores."""
        variance = pooled.var(0, correction=0)
        self.centre = pooled.mean(0)
        self.scale = (variance + VARIANCE_FLOOR * variance.mean()).clamp(min=1e-12).rsqrt()
        self.known = (
            self._standardise_features(pooled).half().float()
        )  # the precision in which it is saved
        all_targets = one_hot(labels, self.coefficients.shape[1]).float()
        distances = _compute_distances(self.known, self.known).fill_diagonal_(0)
        self.coefficients = _invert_kernel(distances) @ all_targets

        rows = _select_distinct_rows(distances, labels)  # a copy would predict the held-out shape
        inverse, targets = _invert_kernel(distances[rows][:, rows]), all_targets[rows]
        evidence = targets - inverse @ targets / inverse.diagonal()[:, None]
        scores = _score_agreeing_rows(evidence, targets)
        class_size = len(rows) / len(labels.unique())
        self._flag_rate = max(MIN_FLAG_RATE, MAX_FLAG_RATE * min(1, 3 / class_size) ** 0.5)
        if count := len(scores):
            # A large class must not raise the threshold above the score of a class's only shape.
            own_scores = _compute_scores(self._compute_evidence(pooled), all_targets)
            is_only_shape = labels.bincount()[labels] == 1
            limit = (
                own_scores.masked_fill(~is_only_shape, 1).min().clamp(min=MIN_LIMIT) - LIMIT_MARGIN
            )
            self.threshold = scores.quantile(self._flag_rate).minimum(limit)
            self._held_out_count = count

    def refine_threshold(self, pooled: Tensor, logits: Tensor) -> None:
        """Average the threshold with one from unlabelled shapes, which varies less."""
        scores = _score_agreeing_rows(self._compute_evidence(pooled), logits)
        if weight := min(len(scores) / 4, UNLABELLED_WEIGHT):
            threshold = scores.quantile(self._flag_rate)
            self.threshold = self.threshold.lerp(
                threshold, weight / (weight + self._held_out_count)
            )

    def forward(self, features: Tensor, logits: Tensor) -> Tensor:
        """Return (n,) booleans for (n, V, D) `features`, and the head's (n, classes) `logits`."""
        return (
            _compute_scores(self._compute_evidence(pool_views(features)), logits) < self.threshold
        )

    def _standardise_features(self, pooled: Tensor) -> Tensor:
        return normalize((pooled - self.centre) * self.scale)

    def _compute_evidence(self, pooled: Tensor) -> Tensor:
        distances = _compute_distances(self._standardise_features(pooled), self.known)
        return (-distances / LENGTH_SCALE).exp() @ self.coefficients


class Format1NoveltyDetector(nn.Module):
    """The detector of stored models of format 1: the distance to the nearest training shape."""

    centre: Tensor
    known: Tensor
    threshold: Tensor

    def __init__(self, sample_count: int, feature_count: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(feature_count))
        self.register_buffer("known", torch.zeros(sample_count, feature_count))
        self.register_buffer("threshold", torch.tensor(2.0))

    def forward(self, features: Tensor, _logits: Tensor) -> Tensor:
        similarities = normalize(features.mean(1) - self.centre) @ self.known.T
        return 1 - similarities.amax(1) > self.threshold


def _compute_distances(first: Tensor, second: Tensor) -> Tensor:
    return (2 - 2 * first @ second.T).clamp(min=0).sqrt()


def _invert_kernel(distances: Tensor) -> Tensor:
    kernel = (-distances / LENGTH_SCALE).exp() + RIDGE * torch.eye(len(distances))
    return torch.cholesky_inverse(torch.linalg.cholesky(kernel))


def _select_distinct_rows(distances: Tensor, labels: Tensor) -> list[int]:
    """Return the rows that are not within COPY_DISTANCE of an earlier result of their class."""
    is_copy = ((distances < COPY_DISTANCE) & (labels[:, None] == labels)).numpy()
    rows: list[int] = []
    for row, copies in enumerate(is_copy):
        if not copies[rows].any():
            rows.append(row)
    return rows


def _compute_scores(evidence: Tensor, logits: Tensor) -> Tensor:
    """Return the evidence for the highest logit's class, less a part of its strongest rival's."""
    predicted = logits.argmax(1, keepdim=True)
    # Not a product with a mask, on which OpenVINO 2026.5 crashes while it compiles the head.
    rival = evidence.scatter(1, predicted, 0.0).amax(1)
    return evidence.gather(1, predicted)[:, 0] - RIVAL_WEIGHT * rival


def _score_agreeing_rows(evidence: Tensor, logits: Tensor) -> Tensor:
    """Return the scores of the rows where `evidence` and `logits` favour the same class."""
    scores = _compute_scores(evidence, logits)
    return scores[(evidence.argmax(1) == logits.argmax(1)) & scores.isfinite()]
