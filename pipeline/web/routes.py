"""The HTTP routes for images, meshes and uploads. None of them takes a file's path."""

from collections.abc import Callable
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from starlette.requests import ClientDisconnect

from ...data.errors import MvpipeError
from ..stages.browse import load_image, load_mesh_buffer
from .session import Session

IMMUTABLE = {"Cache-Control": "private, max-age=86400, immutable"}


def create_router(session: Session) -> APIRouter:
    router = APIRouter()

    def build_response(load: Callable[..., bytes], *arguments: Any, **options: Any) -> Response:
        try:
            collection = session.collection or session.load_collection()
            return Response(load(collection, *arguments), **options)
        except (MvpipeError, OSError) as error:
            return PlainTextResponse(str(error), 404)

    @router.get("/images/{checksum}")
    def get_image(checksum: str, view: int | None = None) -> Response:
        return build_response(
            load_image, checksum, view, media_type="image/jpeg", headers=IMMUTABLE
        )

    @router.get("/mesh")
    def get_mesh(id: str) -> Response:
        return build_response(load_mesh_buffer, id, media_type="application/octet-stream")

    @router.post("/uploads")
    async def create_upload(name: str, request: Request) -> Response:
        try:
            return PlainTextResponse(await session.uploads.save_file(name, request.stream()))
        except (MvpipeError, OSError, ClientDisconnect) as error:
            return PlainTextResponse(str(error), 400)

    return router
