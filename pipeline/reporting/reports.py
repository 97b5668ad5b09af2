"""The report on models, and the report on views."""

from collections.abc import Sequence
from typing import Any

from ...data.store.artifact import Artifact
from ...data.store.views import Views
from ..config import PathLike
from ..lineage import format_lineage
from ..sampling import sample_evenly
from . import tables
from .evaluation import ModelEvaluation
from .gallery import Gallery
from .templating import render_template
from .thumbnails import try_open_views
from .tsne import MAX_TSNE_SHAPES, start_tsne


def build_views_report(views: Views) -> bytes:
    artifact, table = views.artifact, views.table
    splits, counts = tables.count_shapes_by_split(table)
    repairs = zip(table.ids, table.repairs, strict=True)
    return render_template(
        "views.html",
        title=f"Views of {artifact.metadata.dataset}",
        lineage=format_lineage(artifact),
        artifact=artifact,
        samples=Gallery(views).list_samples(),
        splits=splits,
        counts=counts,
        repairs=[(id, "; ".join(notes)) for id, notes in repairs if notes],
        failures=_list_failures([artifact]),
    )


def build_models_report(artifacts: Sequence[Artifact], workspace: PathLike | None = None) -> bytes:
    """`workspace` holds the views of an exported model, if any does."""
    models = list(map(ModelEvaluation.load, artifacts, tables.list_model_names(artifacts)))
    is_multiple = len(models) > 1
    is_ranked = is_multiple and len(set(map(_get_validation_task, artifacts))) == 1
    primary = max(models, key=_get_validation_scores) if is_ranked else models[0]
    is_comparable = all(
        (model.split, model.ground_truth) == (primary.split, primary.ground_truth)
        for model in models
    )
    classifiers = [model for model in models if model.has_accuracy]
    retrievers = [model for model in models if model.retrieval.metrics]
    rows = sample_evenly(range(len(primary.ids)), MAX_TSNE_SHAPES)
    with start_tsne(primary.descriptors[rows]) as points:
        from . import comparison_charts, model_charts  # matplotlib is slow to import

        views = try_open_views(primary.artifact, workspace)
        gallery = views and _list_examples(Gallery(views), primary, models if is_comparable else [])
        charts = {
            "training": comparison_charts.plot_training(models),
            "classes": classifiers and comparison_charts.plot_class_accuracy(classifiers),
            "retrieval": retrievers and comparison_charts.plot_precision_recall(retrievers),
            "confusion": primary.has_accuracy and model_charts.plot_confusion_matrix(primary),
            "descriptors": model_charts.plot_descriptors(primary, rows, points.result()),
        }
    datasets = ", ".join(dict.fromkeys(artifact.metadata.dataset for artifact in artifacts))
    ids = ", ".join(artifact.id for artifact in artifacts)
    return render_template(
        "models.html",
        title=f"{f'{len(models)} models' if is_multiple else primary.name} on {datasets}",
        lineage=ids if is_multiple else format_lineage(primary.artifact),
        models=models,
        primary=primary,
        is_comparable=is_comparable,
        is_ranked=is_ranked,
        metrics=tables.list_metric_columns(models),
        settings=tables.list_setting_rows(artifacts),
        class_rows=tables.list_class_rows(primary),
        class_count=len({*primary.labels.tolist(), *primary.predicted.tolist()}),
        charts=charts,
        max_bar_classes=comparison_charts.MAX_BAR_CLASSES,
        max_matrix_classes=model_charts.MAX_MATRIX_CLASSES,
        max_tsne_shapes=MAX_TSNE_SHAPES,
        gallery=gallery,
        failures=_list_failures(artifacts),
    )


def _list_examples(
    gallery: Gallery, primary: ModelEvaluation, models: Sequence[ModelEvaluation]
) -> dict[str, Any]:
    typical_queries, hard_queries = gallery.list_retrievals(primary)
    return {
        "mistakes": gallery.list_mistakes(primary),
        "disagreements": gallery.list_disagreements(models) if len(models) > 1 else [],
        "attention": gallery.list_attention(primary),
        "typical_queries": typical_queries,
        "hard_queries": hard_queries,
    }


def _get_validation_scores(model: ModelEvaluation) -> tuple[float, float]:
    return model.scores.validation.get("accuracy", -1), model.scores.validation.get("map", -1)


def _get_validation_task(model: Artifact) -> tuple[Any, ...]:
    """The validation scores of two models are comparable if this is equal."""
    table, options = model.table, model.manifest.training
    columns = table.ids, table.labels, table.validation, table.folds
    return options and options.label, *map(tuple, columns)


def _list_failures(artifacts: Sequence[Artifact]) -> list[tuple[str, str]]:
    failures = (failure for artifact in artifacts for failure in artifact.manifest.failures)
    return list(dict.fromkeys((failure.id, failure.error) for failure in failures))
