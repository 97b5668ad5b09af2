"""The checks that precede every HTTP request and WebSocket, including NiceGUI's own."""

import re
import secrets

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from ..results import format_size

MAX_BODY_BYTES = 256 * 1000**2
LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d{1,5})?")  # a tunnel may change the port
SECURITY_HEADERS = {
    # Vue compiles templates in the browser, and NiceGUI starts from an inline script.
    "Content-Security-Policy": "default-src 'self'; script-src 'self' 'unsafe-inline' "
    "'unsafe-eval'; style-src 'self' 'unsafe-inline'; img-src 'self' blob: data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    """ASGI middleware. A request with the `token` in its query gets it as a cookie."""

    def __init__(self, app: ASGIApp, token: str, port: int) -> None:
        self.app, self._token = app, token
        self._cookie_name = f"mvpipe-{port}"  # cookies are shared by all ports of a host

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        connection = HTTPConnection(scope)
        rejection = self._get_rejection(connection)
        if rejection and scope["type"] == "websocket":
            return await WebSocketClose()(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(SECURITY_HEADERS)
                if not rejection and "token" in connection.query_params:
                    cookie = f"{self._cookie_name}={self._token}; Path=/; HttpOnly; SameSite=Lax"
                    headers.append("Set-Cookie", cookie)
            await send(message)

        await (rejection or self.app)(scope, receive, send_with_headers)

    def _get_rejection(self, connection: HTTPConnection) -> PlainTextResponse | None:
        headers = connection.headers
        if not LOOPBACK_HOST.fullmatch(host := headers.get("host", "")):
            return PlainTextResponse("The Host must be 127.0.0.1 or localhost.", 403)
        if headers.get("origin", f"http://{host}") != f"http://{host}":
            return PlainTextResponse("The Origin must be this server.", 403)
        tokens = connection.query_params.get("token"), connection.cookies.get(self._cookie_name)
        if not any(
            secrets.compare_digest((t or "").encode(), self._token.encode()) for t in tokens
        ):
            message = "The token is missing or old. Open the address that `mvpipe serve` printed."
            return PlainTextResponse(message, 403)
        if "transfer-encoding" in headers:  # a body of unknown length could exceed the limit
            return PlainTextResponse("A request with a body needs a Content-Length.", 411)
        if (size := int(headers.get("content-length", 0))) > MAX_BODY_BYTES:
            return PlainTextResponse(describe_oversized_upload(size), 413)
        return None


def describe_oversized_upload(size: int) -> str:
    return (
        f"The file has {format_size(size)}, and the limit is {format_size(MAX_BODY_BYTES)}. "
        "Use `mvpipe search FILE`."
    )
