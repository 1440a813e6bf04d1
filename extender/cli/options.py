"""What `serve` was asked to do."""

from dataclasses import dataclass
from pathlib import Path

from extender.model.errors import InputError, quoted
from extender.model.quantity import counting_number
from extender.model.settings import GpuMode, Settings

_LARGEST_PORT = 65535


@dataclass(frozen=True)
class Address:
    # None for every interface.
    host: str | None
    port: int

    @classmethod
    def parse(cls, flag: str, text: str) -> "Address":
        host, colon, digits = text.rpartition(":")
        port = counting_number(digits)
        if not colon or "/" in host or port is None or port > _LARGEST_PORT:
            raise InputError(f"{flag} is {quoted(text)}; write HOST:PORT, such as 127.0.0.1:8888")
        return cls(host.strip("[]") or None, port)

    def __str__(self) -> str:
        host = self.host or ""
        return f"[{host}]:{self.port}" if ":" in host else f"{host}:{self.port}"


@dataclass(frozen=True)
class OwnCertificate:
    secret: tuple[str, str]
    configuration: str


@dataclass(frozen=True)
class WebhookOptions:
    listen: Address
    # A path is the folder of a certificate that someone else keeps.
    certificate: Path | OwnCertificate

    @classmethod
    def parse(
        cls, listen: str | None, folder: Path | None, secret: str | None, configuration: str | None
    ) -> "WebhookOptions | None":
        if listen is None:
            if folder or secret or configuration:
                raise InputError("the webhook's certificate flags need --webhook-listen")
            return None
        address = Address.parse("--webhook-listen", listen)
        if folder and not (secret or configuration):
            return cls(address, folder)
        if secret and configuration and not folder:
            return cls(address, OwnCertificate(namespaced("--webhook-secret", secret), configuration))
        raise InputError(
            "--webhook-listen needs --webhook-cert-dir, or --webhook-secret with --webhook-configuration"
        )


@dataclass(frozen=True)
class ApiOptions:
    listen: Address
    # A namespace and a name.
    service: tuple[str, str]

    @classmethod
    def parse(cls, listen: str | None, service: str | None) -> "ApiOptions | None":
        if listen is None and service is None:
            return None
        if listen is None or service is None:
            raise InputError("--api-listen and --api-service go together")
        return cls(Address.parse("--api-listen", listen), namespaced("--api-service", service))


@dataclass(frozen=True)
class ServeOptions:
    settings: Settings
    gpu_mode: GpuMode
    kubeconfig: Path | None
    listen: Address
    status_listen: Address | None
    status_api: bool
    api: ApiOptions | None
    webhook: WebhookOptions | None
    leader_lease: tuple[str, str] | None
    placeholder_owner: tuple[str, str] | None
    shadow: bool
    record: Path | None
    demo: bool


def namespaced(flag: str, text: str) -> tuple[str, str]:
    namespace, _, name = text.partition("/")
    if not namespace or not name or "/" in name:
        raise InputError(f"{flag} is {quoted(text)}; write NAMESPACE/NAME")
    return namespace, name
