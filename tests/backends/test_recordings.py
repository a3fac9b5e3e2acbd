import pytest

from lab import cache
from lab.backends.virtual import recordings


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def test_a_recording_comes_back_whole_or_not_at_all():
    frames = [b"boot", bytes(range(256)) * 9]
    recordings.store("a", frames)
    assert (recordings.load("a"), recordings.load("b")) == (frames, None)
    path = cache.folder("trials") / "a"
    whole = path.read_bytes()
    path.with_name("b").write_bytes(whole)
    assert recordings.load("b") is None
    for at in range(len(whole)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x10]) + whole[at + 1 :])
        assert recordings.load("a") in (None, frames)
        path.write_bytes(whole[:at])
        assert recordings.load("a") is None
