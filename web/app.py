"""The dashboard's addresses, and who may use them."""

import hmac
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TypeVar

from flask import Flask, Response, abort, request
from prometheus_client.exposition import CONTENT_TYPE_LATEST
from werkzeug.exceptions import HTTPException

from pilotage.core.errors import InputError, PilotageError
from pilotage.selection import selector
from pilotage.web.data.board import DashboardData
from pilotage.web.encoding import to_json
from pilotage.web.views.jobs import find_jobs, job_details
from pilotage.web.views.metrics import metrics
from pilotage.web.views.overview import overview
from pilotage.web.views.timeline import timeline

N = TypeVar("N", int, float)
_LARGEST_NUMBER = 1e10
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def create_app(board: DashboardData, token: str, hosts: Collection[str]) -> Flask:
    app = Flask(__name__, static_folder=Path(__file__).with_name("static"))
    _guard(app, token, hosts)

    @app.get("/")
    def page() -> Response:
        return app.send_static_file("index.html")

    @app.get("/api/overview")
    def get_overview() -> Response:
        return _json(overview(board))

    @app.get("/api/timeline")
    def get_timeline() -> Response:
        return _json(
            timeline(board, _number("start", float), _number("end", float), _number("page", int) or 0)
        )

    @app.get("/api/jobs")
    def get_jobs() -> Response:
        given = request.args
        chosen = selector(given.get("ids") or None, _number("batch", int), given.get("state") or ())
        return _json(find_jobs(board, chosen, given.get("text", ""), max(_number("start", int) or 0, 0)))

    @app.get("/api/jobs/<int:job>")
    def get_job(job: int) -> Response:
        return _json(job_details(board.client, job, _number("attempt", int)))

    @app.get("/metrics")
    def get_metrics() -> Response:
        return Response(metrics(board), content_type=CONTENT_TYPE_LATEST)

    return app


def _guard(app: Flask, token: str, hosts: Collection[str]) -> None:
    @app.before_request
    def admit() -> None:
        # Any port is accepted, since a tunnel may end on another.
        name = request.headers.get("Host", "").lower()
        if (name if name.endswith("]") else name.rpartition(":")[0] or name).strip("[]") not in hosts:
            abort(421, f"This dashboard answers only as {', '.join(sorted(hosts))}.")
        # The token is no cookie, which a browser would also send to other users' ports on this host.
        given = request.args.get("token") or request.headers.get("Authorization", "").removeprefix("Bearer ")
        if request.endpoint != "static" and not hmac.compare_digest(given.encode(), token.encode()):
            abort(403, "Open the address that `pilotage web` printed, with its token.")

    @app.after_request
    def protect(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    @app.errorhandler(HTTPException)
    def refuse(error: HTTPException) -> Response:
        return Response(f"{error.description}\n", error.code, mimetype="text/plain")

    @app.errorhandler(PilotageError)
    def explain(error: PilotageError) -> Response:
        text = f"{error}\n".encode(errors="backslashreplace")
        return Response(text, 400 if isinstance(error, InputError) else 503, mimetype="text/plain")


def _number(name: str, kind: Callable[[str], N]) -> N | None:
    if not (text := request.args.get(name)):
        return None
    try:
        if abs(value := kind(text)) <= _LARGEST_NUMBER:
            return value
    except ValueError:
        pass
    raise InputError(f"{name}: {text[:40]!r} is not a usable number")


def _json(value: object) -> Response:
    return Response(to_json(value), mimetype="application/json")
