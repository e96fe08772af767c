"""The store's tests run twice: with the library as functions, and where those are denied.

Those that are about size, processes or a server of their own run once, to keep the suite quick.
"""

import pytest

from support.server import Server

WITHOUT_FUNCTIONS = "--user default on nopass ~* &* +@all -fcall -function"


def pytest_generate_tests(metafunc):
    markers = {marker.name for marker in metafunc.definition.iter_markers()}
    fixtures = set(metafunc.fixturenames)
    if "server" in fixtures and "spawn" not in fixtures and not markers & {"own_server", "large"}:
        metafunc.parametrize("shared_server", ["fcall", "evalsha"], indirect=True)


@pytest.fixture(scope="session")
def server_without_functions(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("server"), *WITHOUT_FUNCTIONS.split())
    yield server
    server.kill()


@pytest.fixture
def shared_server(request, shared_server):
    is_denied = getattr(request, "param", None) == "evalsha"
    return request.getfixturevalue("server_without_functions") if is_denied else shared_server
