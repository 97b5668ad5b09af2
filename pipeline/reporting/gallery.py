"""Selecting the shapes and views that a report shows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...data.store.views import Views
from ...models.retrieval import iter_squared_distances
from ..sampling import sample_evenly
from .evaluation import ModelEvaluation
from .thumbnails import Tile, select_thumbnail_view

MAX_VIEWS, MAX_COLUMNS = 36, 12
CARD_COUNT, VIEWS_PER_CARD = 12, 4
WEIGHT_TOLERANCE = 1e-6  # attention weights that differ by less are equal but for rounding
MIN_RESULTS, MAX_RESULTS = 3, 10
TYPICAL_QUERY_COUNT, HARD_QUERY_COUNT = 7, 3


class WeightedView(NamedTuple):
    pixels: np.ndarray
    weight: float | None = None
    relative_weight: float = 0  # to the highest one
    extreme: str = ""  # "highest" or "lowest"


class ViewGrid(NamedTuple):
    heading: str
    name: str
    views: list[WeightedView]
    captions: Sequence[str] = ()
    single_row_columns: int = MAX_COLUMNS

    @property
    def column_count(self) -> int:
        row_count = -(-len(self.views) // MAX_COLUMNS)
        return -(-len(self.views) // row_count) if row_count > 1 else self.single_row_columns


class Gallery:
    def __init__(self, views: Views) -> None:
        self._views, self._thumbnail_view = views, select_thumbnail_view(views.artifact)

    def list_samples(self, count: int = 20) -> list[ViewGrid]:
        """Return the views of `count` shapes from as many classes as possible."""
        table = self._views.table
        shapes = sample_evenly(sorted(zip(table.labels, table.ids, strict=True)), count)
        return [
            ViewGrid(label, id, _sample_views(self._views[id], MAX_VIEWS)) for label, id in shapes
        ]

    def list_mistakes(self, model: ModelEvaluation) -> list[ViewGrid]:
        rows = np.flatnonzero(model.is_misclassified)
        rows = rows[np.argsort(-model.confidence[rows], kind="stable")][:CARD_COUNT]
        return [
            self._create_card(
                f"{model.classes[model.labels[row]]} → {model.format_prediction(row)}",
                model.ids[row],
            )
            for row in rows
        ]

    def list_disagreements(self, models: Sequence[ModelEvaluation]) -> list[ViewGrid]:
        """Return shapes that some of `models` classify correctly and others do not."""
        pairs = [(model, {id: row for row, id in enumerate(model.ids)}) for model in models]
        ground_truth = models[0].ground_truth
        ids = [id for id in ground_truth if len({m.is_misclassified[r[id]] for m, r in pairs}) > 1]

        def format_caption(model: ModelEvaluation, row: int) -> str:
            symbol = "✗" if model.is_misclassified[row] else "✓"
            return f"{symbol} {model.name}: {model.format_prediction(row)}"

        return [
            self._create_card(ground_truth[id], id, [format_caption(m, r[id]) for m, r in pairs])
            for id in sample_evenly(ids, CARD_COUNT // 2)
        ]

    def list_attention(self, model: ModelEvaluation, count: int = 6) -> list[ViewGrid]:
        if model.attention is None:
            return []
        grids = []
        for row in sample_evenly(range(len(model.ids)), count):
            id, weights = model.ids[row], model.attention[row]
            extremes = {int(weights.argmax()): "highest", int(weights.argmin()): "lowest"}
            extremes = extremes if np.ptp(weights) > WEIGHT_TOLERANCE else {}
            pixels, relative = self._views[id], weights / max(weights.max(), 1e-12)
            indices = sample_evenly(range(min(len(pixels), len(weights))), MAX_VIEWS)
            views = [
                WeightedView(
                    pixels[index], weights[index], relative[index], extremes.get(index, "")
                )
                for index in sorted({*indices, *extremes})
            ]
            grids.append(ViewGrid(model.ground_truth[id], id, views))
        return grids

    def list_retrievals(self, model: ModelEvaluation) -> tuple[list[list[Tile]], list[list[Tile]]]:
        """Return the results of evenly spaced queries, and of the hardest, one for each class."""
        labels, relevant_counts = model.labels, model.class_sizes[model.labels] - 1
        queries = sample_evenly(np.flatnonzero(relevant_counts).tolist(), 500)
        rows = iter_squared_distances(model.descriptors, np.array(queries), np.arange(len(labels)))
        nearest = dict(zip(queries, map(_find_nearest, queries, rows), strict=True))

        def compute_error_rate(query: int) -> float:
            retrieved = labels[list(nearest[query])][: relevant_counts[query]]
            return float(np.mean(retrieved != labels[query]))

        def create_tile(query: int, row: int, caption: str) -> Tile:
            id, is_irrelevant = model.ids[row], bool(labels[row] != labels[query])
            view = self._views[id][self._thumbnail_view]
            return Tile(view, id, [model.ground_truth[id], caption], is_irrelevant)

        def list_tiles(query: int) -> list[Tile]:
            # Beyond the size of its class, a result is irrelevant for any model.
            results = list(nearest[query].items())[: max(MIN_RESULTS, relevant_counts[query])]
            tiles = [create_tile(query, row, f"{distance:.3f}") for row, distance in results]
            return [create_tile(query, query, "query"), *tiles]

        typical = sample_evenly(queries, TYPICAL_QUERY_COUNT)
        failing = [query for query in queries if query not in typical and compute_error_rate(query)]
        hardest = {labels[query]: query for query in sorted(failing, key=compute_error_rate)}
        hard = sorted(hardest.values(), key=compute_error_rate, reverse=True)[:HARD_QUERY_COUNT]
        return list(map(list_tiles, typical)), list(map(list_tiles, hard))

    def _create_card(self, heading: str, id: str, captions: Sequence[str] = ()) -> ViewGrid:
        views = _sample_views(np.roll(self._views[id], -self._thumbnail_view, 0), VIEWS_PER_CARD)
        return ViewGrid(heading, id, views, captions, VIEWS_PER_CARD)


def _sample_views(views: Any, count: int) -> list[WeightedView]:
    return [WeightedView(view) for view in sample_evenly(views, count)]


def _find_nearest(query: int, squared_distances: np.ndarray) -> dict[int, float]:
    order = np.argsort(squared_distances, kind="stable")
    rows = order[order != query][:MAX_RESULTS]
    return {int(row): float(squared_distances[row]) ** 0.5 for row in rows}
