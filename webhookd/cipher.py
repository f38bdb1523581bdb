"""Encryption of stored payloads and responses, with AES-256-GCM.

Sealed bytes are: marker (8), key id (4), nonce (12), ciphertext, tag (16). Other bytes are stored as they
are, behind an escape in the rare case that they begin like the marker.
"""

import os

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from webhookd.config.model import Settings
from webhookd.errors import ConfigError, DamagedError, MissingKeyError
from webhookd.signing import secret_bytes

# Either half gives sealed bytes away, so damage to the marker cannot pass them off as plain ones.
_FIRST_HALF, _SECOND_HALF = b"\xffwhd", b"\xfegc1"
_MARKER = _FIRST_HALF + _SECOND_HALF
_ESCAPE = _FIRST_HALF + b"\x00raw"
_ID_BYTES, _NONCE_BYTES = 4, 12
_HEADER_BYTES = len(_MARKER) + _ID_BYTES
_SHORTEST_KEY = 32  # characters; keys are not stretched, so a short passphrase could be guessed


class Cipher:
    def __init__(self, settings: Settings, *, in_code: bool = False) -> None:
        self._variable = settings.encryption_key_env
        self.enabled = bool(self._variable or settings.encryption_keys)
        self.problem = self._find_problem(settings.encryption_keys, in_code)
        self._keys = dict(map(_derive, settings.encryption_keys))  # by header; the first seals
        self.key_ids = [header[len(_MARKER) :].hex() for header in self._keys]

    def seal(self, data: bytes) -> bytes:
        if not self.enabled:
            return _ESCAPE + data if _looks_sealed(data) else data
        if self.problem:
            raise ConfigError(self.problem)
        header, key = next(iter(self._keys.items()))
        nonce = os.urandom(_NONCE_BYTES)
        return header + nonce + key.encrypt(nonce, data, header)

    def open(self, stored: bytes) -> bytes:
        if not _looks_sealed(stored):
            return stored
        if stored.startswith(_ESCAPE):
            return stored[len(_ESCAPE) :]
        header = stored[:_HEADER_BYTES]
        if header in self._keys:
            if (data := self._decrypt(stored, header)) is not None:
                return data
        # If one of our keys opens it after all, then it is the key id that was changed.
        elif header.startswith(_MARKER) and all(self._decrypt(stored, ours) is None for ours in self._keys):
            raise MissingKeyError(self._missing(), header[len(_MARKER) :].hex())
        raise DamagedError("the stored bytes are damaged: they changed after they were encrypted")

    def _decrypt(self, stored: bytes, header: bytes) -> bytes | None:
        start = _HEADER_BYTES + _NONCE_BYTES
        try:
            return self._keys[header].decrypt(stored[_HEADER_BYTES:start], stored[start:], header)
        except (InvalidTag, ValueError):
            return None

    def _find_problem(self, keys: tuple[str, ...], in_code: bool) -> str | None:
        advice = "make one with `webhookd secret`" + ("" if in_code else " and put it in .env")
        if self.enabled and not any(keys):
            return f"the encryption key {self._variable} is not set; {advice}"
        if any(len(key) < _SHORTEST_KEY for key in keys):
            return (
                f"an encryption key in {self._variable} is shorter than {_SHORTEST_KEY} characters; {advice}"
            )
        return None

    def _missing(self) -> str:
        if not self.enabled:
            return "it was stored encrypted, and the config has no encryption_key_env; put the key back"
        return f"it was encrypted with a key that {self._variable} does not hold; add that key, after a comma"


def _looks_sealed(data: bytes) -> bool:
    return data[:4] == _FIRST_HALF or data[4:8] == _SECOND_HALF


def _derive(secret: str) -> tuple[bytes, AESGCM]:
    material = HKDF(SHA256(), _ID_BYTES + 32, None, b"webhookd outbox 1").derive(secret_bytes(secret))
    return _MARKER + material[:_ID_BYTES], AESGCM(material[_ID_BYTES:])
