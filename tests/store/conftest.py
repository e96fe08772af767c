"""The store's tests run twice: with the library as functions, and where those are denied.

To keep the suite quick, the seeds of a property test take turns at that. Tests that are about size,
processes or a server of their own run once.
"""

import pytest

from support.server import Server

WITHOUT_FUNCTIONS = "--user default on nopass ~* &* +@all -fcall -function"


def pytest_generate_tests(metafunc):
    markers = {marker.name for marker in metafunc.definition.iter_markers()}
    fixtures = set(metafunc.fixturenames)
    is_once = fixtures & {"spawn", "seed"} or markers & {"own_server", "large"}
    if "server" in fixtures and not is_once:
        metafunc.parametrize("shared_server", ["fcall", "evalsha"], indirect=True)


@pytest.fixture(scope="session")
def server_without_functions(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("server"), *WITHOUT_FUNCTIONS.split())
    yield server
    server.kill()


@pytest.fixture
def shared_server(request, shared_server):
    given = request.node.callspec.params if hasattr(request.node, "callspec") else {}
    is_denied = given.get("shared_server") == "evalsha" or given.get("seed", 0) % 2
    return request.getfixturevalue("server_without_functions") if is_denied else shared_server
