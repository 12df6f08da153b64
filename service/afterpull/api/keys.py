"""A key, what it may reach, and the file that names keys."""

import fnmatch
import glob
import hashlib
import logging
import re
import time
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self, TypeAlias

from pydantic import Field, SecretStr, ValidationError, model_validator

from ..schema import limits
from ..schema.definition import ArmName, Strict
from ..schema.problems import InputError, explain

Role: TypeAlias = Literal["client", "reader", "admin"]

SHORTEST_KEY = 16
_ID_DIGITS = 8
_CHECK_INTERVAL_SECONDS = 1.0
log = logging.getLogger("afterpull")


class Key(NamedTuple):
    name: str | None  # for the change log; it does not reveal the key
    roles: frozenset[Role] = frozenset({"admin"})
    experiments: re.Pattern[str] | None = None  # None for all of them

    @property
    def is_limited(self) -> bool:
        return self.experiments is not None

    def reaches(self, experiment: str) -> bool:
        return self.experiments is None or self.experiments.match(experiment) is not None


Keys: TypeAlias = Mapping[bytes, Key]  # by their digests, so the time that a lookup takes tells nothing about them
ANYONE = Key(None)


class _Entry(Strict):
    key: SecretStr | None = Field(None, min_length=SHORTEST_KEY, strict=False)
    sha256: str | None = Field(None, pattern=r"^[0-9a-fA-F]{64}$")
    role: Role
    # It has no default, so a file that is read while it is half written never widens a key.
    experiments: list[Annotated[str, Field(min_length=1, max_length=limits.NAME_LENGTH)]]

    @model_validator(mode="after")
    def _has_one_secret(self) -> Self:
        if (self.key is None) == (self.sha256 is None):
            raise ValueError("give one of key and sha256")
        if self.key and not re.fullmatch(r"[!-~]+", self.key.get_secret_value()):
            raise ValueError("a key is sent in a header, so it must be ASCII with no spaces")
        if self.digest == digest_of(b""):
            raise ValueError("this sha256 is that of an empty key")
        return self

    @property
    def digest(self) -> bytes:
        return digest_of(self.key.get_secret_value().encode()) if self.key else bytes.fromhex(str(self.sha256))

    @property
    def pattern(self) -> re.Pattern[str] | None:
        """Only * is special, since a name may have any other character."""
        each = (fnmatch.translate("*".join(map(glob.escape, it.split("*")))) for it in self.experiments)
        return None if "*" in self.experiments else re.compile("|".join(each) or "(?!)")


class _Document(Strict):
    keys: dict[ArmName, _Entry] = Field(min_length=1)


def digest_of(token: bytes) -> bytes:
    return hashlib.sha256(token).digest()


def unnamed_keys(by_role: Mapping[Role, Iterable[str]]) -> Keys:
    """Each reaches every experiment, and goes by the start of its SHA-256."""
    roles: dict[bytes, set[Role]] = {}
    for role, tokens in by_role.items():
        for token in tokens:
            roles.setdefault(digest_of(token.encode()), set()).add(role)
    return {digest: Key(digest.hex()[:_ID_DIGITS], frozenset(its)) for digest, its in roles.items()}


class KeysFile:
    """Has the keys of the last reading that was sound, together with the `others`."""

    def __init__(self, path: Path, others: Keys) -> None:
        self._path, self._others = path, others
        self._content: bytes | None = path.read_bytes()
        self._keys = self._parsed(self._content)
        self._checked_at = time.monotonic()

    def keys(self) -> Keys:
        if time.monotonic() >= self._checked_at + _CHECK_INTERVAL_SECONDS:
            self.read_again()
        return self._keys

    def read_again(self) -> None:
        self._checked_at, before, self._content = time.monotonic(), self._content, None
        try:
            self._content = self._path.read_bytes()
            if self._content != before:
                self._keys = self._parsed(self._content)
                log.info("The keys have been read again from %s.", self._path)
        except (OSError, InputError) as error:
            if self._content != before:
                log.error("The keys stay as they were. %s", error)

    def _parsed(self, content: bytes) -> Keys:
        try:
            entries = _Document.model_validate(tomllib.loads(content.decode("utf-8-sig"))).keys
        except ValidationError as error:
            remedy = ' Each [keys.NAME] has key or sha256, role, and experiments, which is ["*"] for all.'
            raise InputError(f"{self._path}: {explain(error.errors())}{remedy}") from None
        except ValueError as error:
            raise InputError(f"{self._path} is not TOML in UTF-8: {error}") from None
        keys = dict(self._others)
        for name, entry in entries.items():
            if other := keys.get(entry.digest):
                where = "a variable" if entry.digest in self._others else repr(other.name)
                raise InputError(f"{self._path}: {name!r} has the same key as {where}. Give each its own.")
            keys[entry.digest] = Key(name, frozenset({entry.role}), entry.pattern)
        return keys
