"""`mvpipe serve` in Chromium: the gallery at 50,000 shapes, label edits and warm searches."""

import shutil
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from urllib.parse import urlencode

from context import BenchmarkContext
from harness import Row, run_command, time_call
from PIL import Image
from playwright.sync_api import Page, sync_playwright
from scale import BACKBONE_OPTION, HEAD_OPTION, RENDER_OPTIONS

from mvpipe.data import open_views
from mvpipe.pipeline import serve_workspace
from mvpipe.pipeline.sampling import sample_evenly

SHAPE_COUNT, REPEAT_COUNT = 50_000, 7
TIMEOUT_MS = 300_000
# True once the grid is a new one, or has scrolled, and every tile has its image.
IS_COMPLETE = """() => {
  const tiles = [...document.querySelectorAll(".shape-grid:not([data-old]) .tile")];
  const isVisible = (tile) => Math.abs(tile.getBoundingClientRect().top) < innerHeight;
  return tiles.some(isVisible) && tiles.every((tile) => tile.querySelector("img")?.complete);
}"""
MARK_OLD = "document.querySelector('.shape-grid').dataset.old = true"
# Scroll by 3,000 pixels a second at 60 frames a second, and return each frame's milliseconds.
SCROLL = """async () => {
  const times = [];
  for (let frame = 0; frame < 300; frame++) {
    scrollBy(0, 50);
    times.push(await new Promise(requestAnimationFrame));
  }
  return times.slice(1).map((time, index) => time - times[index]);
}"""


def time_browser(context: BenchmarkContext) -> Iterator[Row]:
    """Each time runs from the user's action until every tile has its image."""
    dataset, workspace = context.generate_parts(SHAPE_COUNT), context.create_directory("browser")
    options = [*RENDER_OPTIONS, BACKBONE_OPTION, HEAD_OPTION]
    views = open_views(
        run_command("run", dataset, *options, workspace=workspace).results[0]["path"]
    )
    ids, pictures = (
        sample_evenly(list(views), REPEAT_COUNT + 1),
        context.create_directory("queries"),
    )
    for id in ids:
        Image.fromarray(views[id][0]).save(pictures / f"{Path(id).stem}.png")

    with serve_workspace(workspace=workspace) as server, sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        page.set_default_timeout(TIMEOUT_MS)
        seconds = time_call(lambda: (page.goto(server.url), page.wait_for_function(IS_COMPLETE)))
        yield Row(f"`serve`, first page of {len(views):,} parts", f"{seconds:.2f} s")
        yield from _time_scrolling(page)

        def upload_file(path: Path) -> None:
            page.locator("input[type=file]").set_input_files(path)

        def submit_text(name: str, text: str) -> None:
            page.get_by_label(name, exact=True).fill(text)
            page.keyboard.press("Enter")

        actions = {
            "filter by path": lambda id: submit_text("Path", Path(id).name),
            "search by text": lambda id: submit_text("Search", Path(id).stem),
            "search by mesh": lambda id: upload_file(dataset / id),
            "search by picture": lambda id: upload_file(pictures / f"{Path(id).stem}.png"),
            "similar shapes": lambda _: page.locator(".tile").nth(1).click(),
        }
        for name, action in actions.items():
            seconds = _measure_warm(partial(_replace_grid, page, action), ids)
            yield Row(f"`serve`, {name}, warm", f"{seconds:.2f} s", target="0.5 s")

        def edit_label(label: str) -> None:
            field = page.get_by_label("Label", exact=True)
            field.evaluate("field => field.dataset.old = true")
            submit_text("Label", label)
            page.wait_for_selector(".facts input:not([data-old])")

        page.goto(server.url.replace("/?", f"/shape?{urlencode({'id': ids[0]})}&"))
        yield Row("`serve`, label edit, warm", f"{_measure_warm(edit_label, ids):.2f} s")


def _time_scrolling(page: Page) -> Iterator[Row]:
    frame_times = page.evaluate(SCROLL)
    median, slow = statistics.median(frame_times), statistics.quantiles(frame_times, n=20)[-1]
    tile_count = page.locator(".tile").count()
    measurement = f"{median:.0f} ms a frame, 95th percentile {slow:.0f} ms, {tile_count} tiles"
    yield Row("`serve`, scrolling", measurement, target="17 ms")

    def jump_to(fraction: float) -> None:
        page.evaluate(f"scrollTo(0, document.body.scrollHeight * {fraction})")
        page.wait_for_function(IS_COMPLETE)

    seconds = _measure_warm(jump_to, [(index + 1) / 10 for index in range(REPEAT_COUNT + 1)])
    yield Row("`serve`, jump in the gallery", f"{seconds:.2f} s")


def _replace_grid(page: Page, action: Callable[[str], object], id: str) -> None:
    page.evaluate(MARK_OLD)
    action(id)
    page.wait_for_function(IS_COMPLETE)


def _measure_warm[T](function: Callable[[T], object], arguments: list[T]) -> float:
    """Return the median seconds of the calls after the first."""
    return statistics.median([time_call(function, argument) for argument in arguments][1:])
