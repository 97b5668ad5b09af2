from dataclasses import replace

from mvpipe.pipeline.artifacts.backbones import resolve_workspace_backbone
from mvpipe.pipeline.config import ExtractConfig
from mvpipe.pipeline.context import open_context
from mvpipe.pipeline.extraction.job import ExtractionJob


def test_precision_backbone_and_view_recipe_select_rows_directory(workspace, backbone):
    with open_context(ExtractConfig(workers=1)) as context:
        view_recipe = context.workspace.find_artifact(None, "views").metadata.recipe
        resolved = resolve_workspace_backbone(context.workspace, backbone)

        def get_rows_directory(precision="fp32", view_recipe=view_recipe, **backbone_changes):
            variant = resolved._replace(backbone=replace(resolved.backbone, **backbone_changes))
            job = ExtractionJob(context, ExtractConfig(precision=precision), variant, view_recipe)
            return context.workspace.get_rows_directory("features", job.recipe)

        directories = [
            get_rows_directory(),
            get_rows_directory(precision="int8"),
            get_rows_directory(weights_hash="other"),
            get_rows_directory(stages=(2, 3)),
            get_rows_directory(view_recipe=view_recipe.replace(framing="sphere")),
        ]
    assert len(set(directories)) == len(directories)
    assert list(workspace.glob("rows/features/*")) == directories[:1]
