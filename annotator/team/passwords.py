"""Hashing and verification of passwords, with Argon2."""

import threading
import unicodedata
from functools import cache

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError

from annotator.storage.errors import AnnotatorError

MIN_PASSWORD_LENGTH = 10
MAX_PASSWORD_LENGTH = 256
_MAX_CONCURRENT_HASHES = 2  # each takes 64 MiB

_hasher = PasswordHasher()
_hash_semaphore = threading.Semaphore(_MAX_CONCURRENT_HASHES)


def hash_password(password: str) -> str:
    """Return the salted hash of `password`, after checking its length."""
    if not MIN_PASSWORD_LENGTH <= len(password) <= MAX_PASSWORD_LENGTH:
        raise AnnotatorError(
            f"A password has {MIN_PASSWORD_LENGTH} to {MAX_PASSWORD_LENGTH} characters."
        )
    with _hash_semaphore:
        return _hasher.hash(_encode_password(password))


def verify_password(password: str, stored_hash: str | None) -> bool:
    """Return whether `password` matches `stored_hash`.

    It takes equally long if `stored_hash` is None, so timing does not reveal which accounts exist.
    """
    try:
        with _hash_semaphore:
            _hasher.verify(stored_hash or _get_dummy_hash(), _encode_password(password))
    except VerificationError:
        return False
    return bool(stored_hash)


@cache
def _get_dummy_hash() -> str:
    return _hasher.hash("")


def _encode_password(password: str) -> bytes:
    return unicodedata.normalize("NFKC", password).encode(errors="surrogatepass")
