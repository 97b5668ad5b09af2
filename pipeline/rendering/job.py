"""Finding the row of each shape of a dataset, and rendering the rows that are not cached."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ...data.datasets import Shape, assign_splits
from ...data.errors import MvpipeError
from ...data.files import hash_json
from ...data.messages import format_count
from ...data.store.artifact import MANIFEST_FILE
from ...data.store.fingerprints import compute_fingerprints
from ...data.store.manifest import Failure, Manifest, ViewOptions
from ...data.store.rows import RowIndex
from ...data.store.table import TABLE_FILE, ShapeTable
from ...render import contact_sheet
from ..artifacts.inventory import get_series_name
from ..context import Context
from ..execution.executor import Task
from ..lineage import build_manifest, explain_rerun
from ..progress import ProgressBar, logger
from ..results import StageResult, require_success
from ..sampling import sample_evenly
from .inputs import RenderInput
from .tasks import (
    NAME_PLACEHOLDER,
    RenderedShard,
    RenderRequest,
    describe_error,
    get_render_options,
    query_driver,
    render_shard,
)

CONTACT_SHEET_FILE = "contact-sheet.png"
MAX_LOGGED_FAILURES = 20


class RenderJob:
    """Construct it, then call `submit_shards` and `publish_result`."""

    def __init__(self, context: Context, render_input: RenderInput) -> None:
        self._workspace, self._executor = context
        self._config, self._dataset, self._metadata, self._summary = render_input
        self.recipe = self._metadata.recipe
        if self.recipe.driver == "gl":
            options = get_render_options(self.recipe)
            driver = self._executor.call("OpenGL probe", query_driver, options)
            self.recipe = self.recipe.replace(driver=driver)
        self._index = RowIndex(self._workspace.get_rows_directory("views", self.recipe))
        self._listing_errors = {s.id: s.error for s in self._dataset.shapes if s.error}
        self._transient_errors: dict[str, str] = {}  # by key
        self._keys: dict[str, str] = {}  # by shape id
        self._requests = {request.key: request for request in self._list_uncached_requests()}
        self.missing_count, self._computed_count = len(self._requests), 0
        self._tasks: dict[Task, list[str]] = {}
        self._progress = ProgressBar("render", self.missing_count)

    def submit_shards(self) -> dict[Task, list[str]]:
        """Return each task, with the keys of its rows. Its result is a `RenderedShard`."""
        if requests := list(self._requests.values()):
            self._requests.clear()  # so that a request is freed once its task has finished
            self._executor.cluster.require_path(requests[0].shape.source.root)
            reasons = [f"{path.name} is damaged" for path in self._index.damaged_shards[:2]]
            shape_count = len(self._dataset.shapes)
            reasons.append(f"no views are stored for {len(requests):,} of {shape_count:,} shapes")
            options = {"recipe": self.recipe.to_json(), "up": self._metadata.up}
            explain_rerun(self._workspace, "views", options, reasons)
            for shard in self._executor.split_into_shards(requests):
                name = f"render of {shard[0].shape.id} to {shard[-1].shape.id}"
                arguments = shard, self.recipe, self._index.directory, self._config.timeout
                task = self._executor.submit(
                    name, render_shard, *arguments, on_result=self._add_shard
                )
                self._tasks[task] = [request.key for request in shard]
        return self._tasks

    def publish_result(self, start_time: float) -> StageResult:
        """Wait for the shards, and publish the views unless they are cached."""
        with self._progress:
            self._executor.wait_for(self._tasks)
        self._executor.cluster.terminate_idle_processes("render")
        workspace, shapes = self._workspace, self._dataset.shapes
        errors = {shape: error for shape in shapes if (error := self._get_error(shape))}
        for error in list(errors.values())[:MAX_LOGGED_FAILURES]:
            logger.warning(f"Failed: {error}")
        if len(errors) == len(shapes):
            raise MvpipeError(
                f"None of the {len(shapes):,} shapes of {self._dataset.name} could be read."
            )
        failed_ids = {shape.id for shape in errors}
        table = self._build_table([shape for shape in shapes if shape.id not in failed_ids])
        manifest = self._build_manifest(table, errors)

        if not (cached := workspace.get_cached(manifest)):
            if not self.missing_count:
                explain_rerun(workspace, "views", manifest.options.to_json())
            rows = sample_evenly(range(len(table)), 12)
            views = [self._index.entries[table.keys[row]].read_array()[:20] for row in rows]
            views = list(map(self.recipe.select_shaded_views, views))
            sheet = contact_sheet(views, [table.ids[row] for row in rows])
            with workspace.publish_artifact(manifest) as directory:
                table.save(directory)
                sheet.save(directory / CONTACT_SHEET_FILE, compress_level=1)
        artifact = cached or workspace.find_artifact(manifest.id, "views")
        for group in ("views", get_series_name(artifact)):
            workspace.set_latest(group, artifact.id)
        if not cached:
            logger.info(
                f"Check that the shapes are upright in {artifact.path / CONTACT_SHEET_FILE}"
            )
        if len(errors) > MAX_LOGGED_FAILURES:
            logger.info(f"{artifact.path / MANIFEST_FILE} lists all {len(errors):,} failures.")
        computed = self._computed_count
        result = StageResult.from_artifact(
            artifact, start_time, cached=bool(cached) and not computed, computed=computed
        )
        result = replace(result, failed=[failure.to_json() for failure in manifest.failures])
        require_success(result, len(errors), len(shapes), self._config.strict)
        return result

    def _list_uncached_requests(self) -> Iterator[RenderRequest]:
        shapes = [shape for shape in self._dataset.shapes if not shape.error]
        with ProgressBar("hash", len(shapes)) as progress:
            cache_path = self._workspace.get_cache_path(self._dataset.root)
            fingerprints = compute_fingerprints(shapes, cache_path, progress.add_progress)
        for shape, fingerprint in zip(shapes, fingerprints, strict=True):
            if isinstance(fingerprint, Exception):
                self._listing_errors[shape.id] = describe_error(fingerprint)
                continue
            request = RenderRequest.create(shape, fingerprint, self._metadata)
            self._keys[shape.id] = request.key
            if request.key not in self._index.entries:
                yield request

    def _add_shard(self, shard: RenderedShard) -> None:
        self._index.add_entries(shard.entries)
        self._transient_errors |= shard.transient_errors
        self._computed_count += sum("error" not in e.metadata for e in shard.entries.values())
        self._progress.add_progress(len(shard.entries) + len(shard.transient_errors))

    def _get_error(self, shape: Shape) -> str:
        if key := self._keys.get(shape.id):
            error = self._transient_errors.get(key) or self._index.entries[key].metadata.get(
                "error"
            )
        else:
            error = self._listing_errors[shape.id]
        return error.replace(NAME_PLACEHOLDER, shape.id) if error else ""

    def _build_table(self, shapes: list[Shape]) -> ShapeTable:
        keys = [self._keys[shape.id] for shape in shapes]
        rows = [self._index.entries[key].metadata for key in keys]

        def get_column(name: str) -> list[Any]:
            return [row[name] for row in rows]

        hashes, signatures = get_column("geometry"), get_column("signature")
        assignment = assign_splits(shapes, hashes, signatures, protocol=self._dataset.protocol)
        table = ShapeTable(
            ids=[shape.id for shape in shapes],
            labels=[shape.label for shape in shapes],
            subclasses=[shape.subclass for shape in shapes],
            splits=assignment.splits,
            validation=assignment.validation,
            order=[shape.order for shape in shapes],
            keys=keys,
            checksums=get_column("checksum"),
            dimensions=get_column("dimensions"),
            radii=get_column("radius"),
            repairs=get_column("repairs"),
            folds=assignment.folds,
        )
        for note in [*_list_repair_notes(table), *assignment.notes]:
            logger.info(note)
        return table

    def _build_manifest(self, table: ShapeTable, errors: dict[Shape, str]) -> Manifest:
        missing_test = sum(shape.split == "test" for shape in errors)
        metadata = self._metadata.replace(recipe=self.recipe, missing_test=missing_test)
        # A model applies these options to new meshes, and reports the failed shapes.
        options = ViewOptions(
            recipe=self.recipe,
            protocol=metadata.protocol,
            variant=metadata.variant,
            up=metadata.up,
            up_given=metadata.up_given,
            shapes=hash_json([vars(table), [(shape.id, shape.split) for shape in errors]]),
        )
        return build_manifest(
            "views",
            options,
            metadata,
            self._config.format_command(),
            self._summary,
            upstream=None,
            shape_count=len(table),
            failures=[Failure(id=shape.id, error=error) for shape, error in errors.items()],
            digest=table.compute_digest(table.checksums),
            device=self.recipe.driver,
        )


def _list_repair_notes(table: ShapeTable) -> list[str]:
    pairs = zip(table.ids, table.repairs, strict=True)
    notes = [f"  {id}: {'; '.join(repairs)}" for id, repairs in pairs if repairs]
    overflow = [f"  {TABLE_FILE} in the result lists them all."] if len(notes) > 5 else []
    return (
        [f"Repaired {format_count(len(notes), 'shape')}:", *notes[:5], *overflow] if notes else []
    )
