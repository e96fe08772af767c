"""Passing a login that expires on to the supervisor, which cannot run the app's provider."""

import threading
import time
from collections.abc import Callable

from duetime._store.address import Credentials
from duetime._worker.log import logger

Login = tuple[str] | tuple[str, str]


class LatestLogin:
    """The supervisor's credential provider."""

    def __init__(self, login: list[str]) -> None:
        self.login = login

    def get_credentials(self) -> Login:
        *user, password = self.login
        return (user[0], password) if user else (password,)


def pass_on_logins(
    provider: Credentials, seconds: float, tell: Callable[[list[str]], None]
) -> None:
    """Tells the login now, and then at this interval."""

    def go_on() -> None:
        while True:
            time.sleep(seconds)
            try:
                tell(list(provider.get_credentials()))
            except Exception as error:  # its text may quote a secret
                logger.warning("The credential provider raised %s", type(error).__name__)

    tell(list(provider.get_credentials()))
    threading.Thread(target=go_on, name="duetime-login", daemon=True).start()
