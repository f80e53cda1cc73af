"""Our LZ4 decoder and its checksum, against those of cramjam and xxhash."""

import cramjam
import numpy as np
import pytest
import xxhash

from loader.files.root import lz4

MARGIN = 64


def compressed(plain):
    return bytes(cramjam.lz4.compress_block(plain, store_size=False))


def decoded(block, size, checksum=None):
    """It also checks that nothing is written on either side of the target."""
    stored = np.frombuffer((checksum or xxhash.xxh64_digest(block)) + block, np.uint8)
    memory = np.full(size + 2 * MARGIN, 0xAB, np.uint8)
    try:
        lz4.decompress([(stored.ctypes.data, len(stored), memory.ctypes.data + MARGIN, size)])
    finally:
        assert (memory[:MARGIN] == 0xAB).all() and (memory[-MARGIN:] == 0xAB).all()
    return memory[MARGIN:-MARGIN].tobytes()


def patterns(rng, count):
    """Stretches that repeat with every short period, between literals of many lengths."""
    parts = [
        np.resize(rng.integers(256, size=rng.integers(1, 40)), rng.geometric(0.03)) for _ in range(count)
    ]
    return np.concatenate(parts).astype(np.uint8).tobytes()


def test_literals_and_matches_of_all_lengths_and_distances_are_restored():
    rng = np.random.default_rng(0)
    far = rng.bytes(65_000)
    cases = [*map(rng.bytes, range(300)), *map(bytes, range(600)), far + far, patterns(rng, 3000)]
    for plain in [*cases, *(patterns(rng, 3) for _ in range(300))]:
        assert decoded(compressed(plain), len(plain)) == plain


def test_a_wrong_checksum_or_size_is_refused():
    block = compressed(bytes(100))
    with pytest.raises(ValueError, match="does not match its checksum"):
        decoded(block, 100, xxhash.xxh64_digest(block + b"\0"))
    with pytest.raises(ValueError, match="does not match its checksum"):
        decoded(b"", 100, b"short")
    for size in (0, 99, 101):
        with pytest.raises(ValueError, match="is damaged"):
            decoded(block, size)


def test_damage_behind_a_right_checksum_is_refused_or_decoded_as_the_library_does():
    rng, refused = np.random.default_rng(1), 0
    for _ in range(2000):
        plain = patterns(rng, 5) + rng.bytes(20)
        block = bytearray(compressed(plain))
        block[rng.integers(len(block))] = rng.choice([0, 15, 240, 255, rng.integers(256)])
        block = bytes(block[: rng.integers(len(block))] if rng.random() < 0.1 else block)
        try:
            found = decoded(block, len(plain))
        except ValueError:
            refused += 1
        else:
            assert found == bytes(cramjam.lz4.decompress_block(block, output_len=len(plain)))
    assert 200 < refused < 1800
