"""Who may ask what."""

import hmac
import inspect
import re
import time
from collections.abc import Awaitable, Callable, Collection
from typing import TypeAlias

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request

from duetime import InvalidInput

Auth: TypeAlias = str | Callable[[Request], bool | Awaitable[bool]] | None

LOGIN_COOKIE = "duetime_login"
LOGIN_SECONDS = 7 * 86_400
READING = ("GET", "HEAD")

_TOKEN = re.compile(r"[!-~]+")
_PORT = re.compile(r":\d*$")


def _same(one: str, other: str) -> bool:
    return hmac.compare_digest(*(text.encode(errors="replace") for text in (one, other)))


class Guard:
    def __init__(self, auth: Auth, read_only: bool, hosts: Collection[str] | None) -> None:
        if not (auth is None or callable(auth) or (type(auth) is str and _TOKEN.fullmatch(auth))):
            raise InvalidInput(
                "auth: give a token of printable ASCII without spaces, a function that takes "
                "the request, or None if the app around this one guards it."
            )
        if isinstance(hosts, str):
            raise InvalidInput('hosts: give a list of names, such as ["localhost"].')
        self.read_only, self.has_token = read_only, isinstance(auth, str)
        self._auth = auth
        self._hosts = None if hosts is None else {host.lower().strip("[]") for host in hosts}

    async def admit(self, request: Request, is_public: bool) -> None:
        _check_origin(request)
        if is_public:
            return
        self._check_host(request)
        if not await self._is_known(request):
            advice = "Send the token as `Authorization: Bearer TOKEN`."
            detail = advice if self.has_token else "The app around this one has not let you in."
            raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})
        if self.read_only and request.method not in READING:
            raise HTTPException(403, "This server is read-only.")

    def is_token(self, text: str) -> bool:
        return isinstance(self._auth, str) and _same(text, self._auth)

    def new_login(self) -> str:
        """A cookie's value. It expires, and does not reveal the token."""
        return self._login_until(str(int(time.time()) + LOGIN_SECONDS))

    def _login_until(self, expiry: str) -> str:
        signature = hmac.new(str(self._auth).encode(), f"login {expiry}".encode(), "sha256")
        return f"{expiry}.{signature.hexdigest()}"

    async def _is_known(self, request: Request) -> bool:
        if self._auth is None:
            return True
        if callable(self._auth):
            verdict = await run_in_threadpool(self._auth, request)
            return (await verdict if inspect.isawaitable(verdict) else verdict) is True
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return self.is_token(token.strip())
        login = request.cookies.get(LOGIN_COOKIE, "")
        expiry = login.partition(".")[0]
        return _same(login, self._login_until(expiry)) and int(expiry) > time.time()

    def _check_host(self, request: Request) -> None:
        """Another site can point its own name at this address, but cannot send ours."""
        host = _PORT.sub("", request.headers.get("host", "")).lower().strip("[]")
        if self._hosts is not None and host not in self._hosts:
            names = ", ".join(sorted(self._hosts))
            raise HTTPException(403, f"The Host header must be one of: {names}.")


def _check_origin(request: Request) -> None:
    """Another site may link here, and no more. Programs send neither header."""
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    if site == "same-origin":
        return
    is_foreign = origin is not None and origin.partition("://")[2] != request.headers.get("host")
    if is_foreign or (site not in (None, "none") and request.method not in READING):
        raise HTTPException(403, "Requests from another site's pages are refused.")
