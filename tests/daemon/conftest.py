"""The inputs and the daemon that the tests share."""

from collections.abc import Iterator
from pathlib import Path

import pytest
from harness import KINDS, Daemon, Sample, eventually


@pytest.fixture(scope="session")
def folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return tmp_path_factory.mktemp("samples")


@pytest.fixture(scope="session")
def samples(folder: Path) -> dict[str, Sample]:
    """An input of each kind."""
    return {kind: Sample.make(folder, kind) for kind in KINDS}


@pytest.fixture(scope="session")
def shared_daemon(samples: dict[str, Sample], folder: Path) -> Iterator[Daemon]:
    with Daemon(folder / "daemon.log", "--metrics", "127.0.0.1:0") as daemon:
        eventually(daemon.is_serving)
        yield daemon


@pytest.fixture
def daemon(shared_daemon: Daemon) -> Iterator[Daemon]:
    """The shared daemon, which each test must leave without work."""
    yield shared_daemon
    eventually(lambda: shared_daemon.unfinished() == 0)
