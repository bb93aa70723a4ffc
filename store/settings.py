"""Every setting, read from the environment variable `KINFOLD_<NAME>`."""

from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import parse_qs

from pydantic import ByteSize, Field, PositiveFloat, PositiveInt, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

MB, GB = 10**6, 10**9
Origin = Annotated[str, Field(pattern=r"^(https?://[^/*]+|\*)$")]
HostAndPort = Annotated[str, Field(pattern=r"^[^/*@]+$")]


class Settings(BaseSettings):
    """docs/deployment.md explains each of these."""

    # URLs hold passwords, which an error message must not repeat.
    model_config = SettingsConfigDict(
        env_prefix="KINFOLD_", env_ignore_empty=True, frozen=True, hide_input_in_errors=True
    )

    data_dir: Path = Path("kinfold-data")
    broker_url: str | None = Field(default=None, pattern=r"^rediss?://")
    database_url: str | None = Field(default=None, pattern=r"^(sqlite:///.|(postgres|postgresql(\+psycopg)?)://)")
    storage_url: str | None = Field(default=None, pattern=r"^(s3://.|file:///|/)")

    root_path: str = Field(default="", pattern=r"^(/[A-Za-z0-9_~-][A-Za-z0-9_.~-]*)*$")
    cors_origins: Annotated[tuple[Origin, ...], NoDecode] = ()
    webhook_hosts: Annotated[tuple[HostAndPort, ...], NoDecode] = ()
    webhook_retry_seconds: PositiveFloat = 5

    workers: PositiveInt | None = None
    shard_operations: PositiveFloat = 4e11
    memory_limit: ByteSize | None = None
    cache_size: ByteSize = ByteSize(20 * GB)
    min_free_disk: ByteSize = ByteSize(1 * GB)
    max_upload_size: ByteSize = ByteSize(20 * GB)
    max_json_size: ByteSize = ByteSize(16 * MB)
    max_queued: PositiveInt = 1000
    max_fits: PositiveInt = 1_000_000
    max_rows: PositiveInt = 50_000_000
    time_limit_seconds: PositiveFloat = 24 * 3600

    lease_seconds: PositiveFloat = 20
    sweep_seconds: PositiveFloat = 3600
    log_level: Literal["DEBUG", "INFO", "WARNING", "ERROR"] = "INFO"

    @field_validator("cors_origins", "webhook_hosts", mode="before")
    @classmethod
    def _split(cls, value: object) -> object:
        if isinstance(value, str):
            return [item.removesuffix("/") for item in value.lower().replace(",", " ").split()]
        return value

    @field_validator("root_path", mode="before")
    @classmethod
    def _as_prefix(cls, value: str) -> str:
        prefix = f"/{value.strip('/')}".removesuffix("/")
        if prefix in ("/v1", "/docs"):
            raise ValueError("The service has this path itself. Choose another prefix")
        return prefix

    @field_validator("broker_url")
    @classmethod
    def _names_a_check(cls, url: str | None) -> str | None:
        """kombu takes a word that it does not know for `none`."""
        given = parse_qs((url or "").partition("?")[2]).get("ssl_cert_reqs", [])
        if not set(given) <= {"required", "optional", "none", "CERT_REQUIRED", "CERT_OPTIONAL", "CERT_NONE"}:
            raise ValueError("ssl_cert_reqs takes `required` or `none`")
        return url

    def folder(self, name: str) -> Path:
        """A folder under `data_dir`, made if need be. A new `data_dir` is closed to the machine's other users."""
        self.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        path = self.data_dir.resolve() / name
        path.mkdir(exist_ok=True)
        return path


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False
