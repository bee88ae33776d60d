"""Independent random streams from one seed."""

import hashlib


def derive_seed(*parts: object) -> int:
    """A 63-bit seed. Hashing, unlike adding, keeps the streams of neighbouring seeds apart."""
    digest = hashlib.blake2b(repr(parts).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "big") >> 1
