import pytest

FRAGMENTS = b'- 0 9 . e / \\ # \0 \xff nan 1e400 99999999999 -1 v f vt usemtl list , ; "'.split()
FRAGMENTS += [b"mtllib", b"", b" ", b"\n", b"\r"]


@pytest.fixture
def mangle():
    """Return a function that applies 1 to 3 random edits to `content`, biased to its header."""

    def mangle(content, rng):
        data = bytearray(content.encode() if isinstance(content, str) else content)
        for _ in range(rng.integers(1, 4)):
            offset = rng.integers(min(len(data), rng.choice([300, 10_000])) + 1)
            fragment = (
                FRAGMENTS[rng.integers(len(FRAGMENTS))] if rng.random() < 0.7 else rng.bytes(2)
            )
            data[offset : offset + rng.choice([0, 1, len(fragment), 20])] = fragment
        return bytes(data)

    return mangle
