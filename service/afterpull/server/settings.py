"""The service's settings. Each is an AFTERPULL_* variable; all but the lists of keys are flags of `serve` too."""

import tomllib
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, SecretStr, ValidationError, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from ..api.access import Access, is_loopback
from ..api.keys import SHORTEST_KEY
from ..schema import limits
from ..schema.definition import Definition, ExperimentName, Strict
from ..schema.problems import InputError, explain
from ..store.interface import DEFAULT_STORE, Store
from ..store.urls import store_at

PREFIX = "AFTERPULL_"


def _split(keys: str | list[str]) -> list[str]:
    return keys.replace(",", " ").split() if isinstance(keys, str) else keys


Keys = Annotated[list[Annotated[SecretStr, Field(min_length=SHORTEST_KEY)]], NoDecode, BeforeValidator(_split)]


class _ConfigFile(Strict):
    experiments: dict[ExperimentName, Definition] = Field({}, max_length=limits.EXPERIMENTS)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=PREFIX, env_ignore_empty=True)

    store: SecretStr = SecretStr(DEFAULT_STORE)
    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65_535)
    workers: int = Field(1, ge=1)
    config: Path | None = None
    keys: Path | None = None
    no_auth: bool = False
    deadline: float = Field(2.0, gt=0, le=600)
    queue_limit: int = Field(100_000, ge=limits.BATCH_SIZE)
    # Longer than a load balancer's usual 60, so that it closes idle connections first.
    keep_alive: int = Field(75, ge=1, le=86_400)
    accept_data_loss: bool = False
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    access_log: bool = False
    client_keys: Keys = []
    reader_keys: Keys = []
    admin_keys: Keys = []

    @model_validator(mode="after")
    def _is_locked(self) -> Self:
        keyed = self.keys or self.client_keys or self.reader_keys or self.admin_keys
        if not (keyed or self.no_auth or is_loopback(self.host)):
            raise ValueError(
                f"serving {self.host} needs keys. Pass --keys, set {PREFIX}ADMIN_KEYS, {PREFIX}CLIENT_KEYS and "
                f"{PREFIX}READER_KEYS, or pass --no-auth to let in anyone who can reach it"
            )
        if keyed and self.no_auth:
            raise ValueError("--no-auth contradicts the keys that are set. Drop one or the other")
        return self

    def access(self) -> Access:
        client, reader, admin = (
            [key.get_secret_value() for key in keys] for keys in (self.client_keys, self.reader_keys, self.admin_keys)
        )
        return Access({"client": client, "reader": reader, "admin": admin}, file=self.keys, any_host=self.no_auth)

    def new_store(self) -> Store:
        return store_at(self.store.get_secret_value(), self.deadline, accept_data_loss=self.accept_data_loss)

    def experiments(self) -> dict[str, Definition]:
        if self.config is None:
            return {}
        try:
            return _ConfigFile.model_validate(tomllib.loads(self.config.read_text("utf-8-sig"))).experiments
        except ValidationError as error:
            raise InputError(f"{self.config}: {explain(error.errors())}") from None
        except ValueError as error:
            raise InputError(f"{self.config} is not TOML in UTF-8: {error}") from None
