"""Who may use the dashboard: this machine's own browsers, or those with the token, and never another website."""

import hmac
from typing import Any

from tornado.web import Finish, RequestHandler

from paco_stream.config import is_loopback

# Bokeh styles its figures inline. Nothing else is allowed that does not come from this server.
_POLICY = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; frame-ancestors 'none'"


class Guarded(RequestHandler):
    def set_default_headers(self) -> None:
        self.clear_header("Server")
        self.set_header("Content-Security-Policy", _POLICY)
        self.set_header("Cross-Origin-Resource-Policy", "same-origin")
        self.set_header("X-Content-Type-Options", "nosniff")
        self.set_header("Referrer-Policy", "same-origin")

    def prepare(self) -> None:
        request, token = self.request, self.settings["token"]
        if token:
            self._admit_by(token)
        elif not is_loopback(request.host_name):
            # A website can point its own name at 127.0.0.1, and would then count as this one.
            self._refuse("Open the dashboard as localhost or 127.0.0.1, or give it a token.")
        origin = request.headers.get("Origin", "").partition("://")[2]
        is_own = origin == request.host and request.headers.get("Content-Type", "").startswith("application/json")
        if request.method not in ("GET", "HEAD") and not is_own:
            self._refuse("Only the dashboard's own page may use its controls.")

    def _admit_by(self, token: str) -> None:
        # Cookies do not tell ports apart, and a machine may serve several instruments.
        cookie = f"paco-token-{self.settings['port']}"
        given = self.get_query_argument("token", None)
        if not hmac.compare_digest((given or self.get_cookie(cookie) or "").encode(), token.encode()):
            self._refuse("This dashboard needs its token: open the address that it printed when it started.")
        if given and self.request.method == "GET":
            self.set_cookie(cookie, token, httponly=True, samesite="Lax", expires_days=365)
            self.redirect(self.request.path if self.request.path == "/nights" else "/")
            raise Finish

    def _refuse(self, reason: str) -> Any:
        self.set_status(403)
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        raise Finish(reason)
