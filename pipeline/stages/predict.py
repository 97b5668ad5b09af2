"""`mvpipe predict`, and `load_model`."""

from contextlib import closing

from ...data.errors import MvpipeError
from ..artifacts.selection import select_model
from ..config import LoadModelConfig, PredictConfig
from ..inference.model import Model, Prediction
from ..inference.queries import MeshLike, list_arguments
from ..options import stage
from ..results import require_success


@stage(LoadModelConfig)
def load_model(config: LoadModelConfig) -> Model:
    return Model(select_model(config.workspace, config.model), config)


@stage(PredictConfig)
def predict(config: PredictConfig) -> list[Prediction]:
    arguments = list_arguments(config.meshes)
    if not (arguments or config.unlabelled):
        raise MvpipeError("Name a mesh, a directory or a zip, or add --unlabelled.")
    if config.classes:
        results = _predict_zero_shot(config, arguments)
    elif config.backbone is not None:
        raise MvpipeError(
            "A trained model has its own backbone. Omit --backbone, or add --classes."
        )
    else:
        with closing(Model(select_model(config.workspace, config.model), config)) as model:
            results = model.classify_all(arguments)
            if config.unlabelled:
                results += model.classify_unlabelled(config.workspace)
    failure_count = sum(bool(result.error) for result in results)
    require_success(results, failure_count, len(results), config.strict)
    return results


def _predict_zero_shot(config: PredictConfig, arguments: list[MeshLike]) -> list[Prediction]:
    from ..inference.zero_shot import classify_meshes, classify_unlabelled, parse_classes

    if config.model is not None:
        raise MvpipeError("--classes needs no trained model. Omit --model.")
    classes = parse_classes(config.classes)
    stored = classify_unlabelled(classes, config) if config.unlabelled else []
    return (classify_meshes(arguments, classes, config) if arguments else []) + stored
