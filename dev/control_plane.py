"""etcd, kube-apiserver and kube-controller-manager on loopback."""

import secrets
import ssl
import time
import urllib.request
from collections.abc import Sequence
from pathlib import Path

import yaml

from dev.api import Api
from dev.binaries import binary
from dev.certificates import Authority, write_key
from dev.processes import LOOPBACK, Process, free_port, log_tail

START_SECONDS = 120
PROXY_NAME = "front-proxy"
CONTROLLERS = ("job", "replicaset", "disruption")
_WITHOUT_PODS = (
    "--endpoint-reconciler-type=none",
    # Both wait for controllers that do not run here.
    "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
)


class ControlPlane:
    """A context manager. Logs, keys and kubeconfigs go into `folder`."""

    def __init__(
        self,
        folder: Path,
        *,
        apiserver_flags: Sequence[str] = (),
        admission_plugins: Sequence[str] = (),
        address_for_pods: str | None = None,
    ) -> None:
        """`address_for_pods` is for a private network in which pods really run."""
        self._address = address_for_pods or LOOPBACK
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder.resolve()
        self.port = free_port()
        self.url = f"https://{self._address}:{self.port}"
        self.token = secrets.token_hex(16)
        self.ca_file = self.folder / "certs" / "apiserver.crt"
        self.signing_key = self.folder / "service-account.key"
        self.users = Authority(self.folder, "users-ca")
        # Signs the certificate that the API server shows to an APIService.
        self.proxies = Authority(self.folder, "proxies-ca")
        self.kubeconfig = self.write_kubeconfig("admin")
        flags = [*([] if address_for_pods else _WITHOUT_PODS), *apiserver_flags]
        if admission_plugins:
            flags.append(f"--enable-admission-plugins={','.join(admission_plugins)}")
        etcd_url = f"http://{LOOPBACK}:{free_port()}"
        self._etcd = self._process("etcd", self._etcd_flags(etcd_url))
        self._apiserver = self._process("kube-apiserver", [*self._apiserver_flags(etcd_url), *flags])
        self._controllers: Process | None = None

    def __enter__(self) -> "ControlPlane":
        try:
            self._etcd.start()
            self.start_apiserver()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for process in (self._controllers, self._apiserver, self._etcd):
            if process:
                process.kill()

    def api(self) -> Api:
        """An administrator's client, to use with `async with`."""
        return Api(self.url, self.token, self.ca_file)

    def write_kubeconfig(
        self,
        name: str,
        *,
        token: str | None = None,
        server: str | None = None,
        namespace: str = "default",
        by_certificate: bool = False,
    ) -> Path:
        """The administrator's, unless given a token or told to issue a certificate to the user `name`."""
        user = {"token": token or self.token}
        if by_certificate:
            user = dict(
                zip(("client-certificate", "client-key"), map(str, self.users.issue(name)), strict=True)
            )
        cluster = {"server": server or self.url}
        if cluster["server"].startswith("https"):
            cluster["certificate-authority"] = str(self.ca_file)
        content = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "local", "cluster": cluster}],
            "users": [{"name": name, "user": user}],
            "contexts": [
                {"name": "local", "context": {"cluster": "local", "user": name, "namespace": namespace}}
            ],
            "current-context": "local",
        }
        path = self.folder / f"{name}.kubeconfig"
        path.touch(mode=0o600)
        path.write_text(yaml.safe_dump(content))
        return path

    def kill_apiserver(self) -> None:
        self._apiserver.kill()

    def start_apiserver(self) -> None:
        """Blocks until it is ready; from a coroutine, use `asyncio.to_thread`."""
        self._apiserver.start()
        deadline = time.monotonic() + START_SECONDS
        while not (self._answers("/readyz") and self._answers("/api/v1/namespaces/default")):
            self._etcd.require_running()
            self._apiserver.require_running()
            if time.monotonic() > deadline:
                raise TimeoutError(f"kube-apiserver is not ready:\n{log_tail(self._apiserver.log)}")
            time.sleep(0.1)

    def start_controllers(self, controllers: Sequence[str] = CONTROLLERS) -> None:
        """Starts kube-controller-manager, unless it runs already."""
        if self._controllers is None:
            self._controllers = self.controller_manager(controllers).start()

    def controller_manager(self, controllers: Sequence[str]) -> Process:
        """Not yet started."""
        flags = [
            f"--kubeconfig={self.kubeconfig}",
            f"--controllers={','.join(controllers)}",
            f"--service-account-private-key-file={self.signing_key}",
            f"--root-ca-file={self.ca_file}",
            "--leader-elect=false",
            "--secure-port=0",
        ]
        return self._process("kube-controller-manager", flags)

    def _process(self, program: str, flags: Sequence[str]) -> Process:
        return Process([binary(program), *flags], self.folder / f"{program}.log")

    def _etcd_flags(self, client_url: str) -> list[str]:
        peer_url = f"http://{LOOPBACK}:{free_port()}"
        return [
            f"--data-dir={self.folder / 'etcd'}",
            f"--listen-client-urls={client_url}",
            f"--advertise-client-urls={client_url}",
            f"--listen-peer-urls={peer_url}",
            f"--initial-advertise-peer-urls={peer_url}",
            f"--initial-cluster=default={peer_url}",
            "--unsafe-no-fsync",
            "--heartbeat-interval=20",
            "--election-timeout=100",
        ]

    def _apiserver_flags(self, etcd_url: str) -> list[str]:
        tokens = self.folder / "tokens.csv"
        tokens.touch(mode=0o600)
        tokens.write_text(f"{self.token},admin,admin,system:masters\n")
        write_key(key := self.signing_key)
        proxy_certificate, proxy_key = self.proxies.issue(PROXY_NAME)
        return [
            f"--etcd-servers={etcd_url}",
            f"--cert-dir={self.ca_file.parent}",
            f"--bind-address={self._address}",
            f"--advertise-address={self._address}",
            f"--secure-port={self.port}",
            f"--token-auth-file={tokens}",
            f"--client-ca-file={self.users.file}",
            f"--requestheader-client-ca-file={self.proxies.file}",
            f"--requestheader-allowed-names={PROXY_NAME}",
            "--requestheader-username-headers=X-Remote-User",
            f"--proxy-client-cert-file={proxy_certificate}",
            f"--proxy-client-key-file={proxy_key}",
            "--authorization-mode=RBAC",
            "--service-cluster-ip-range=10.0.0.0/24",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            f"--service-account-issuer={self.url}",
        ]

    def _answers(self, path: str) -> bool:
        request = urllib.request.Request(self.url + path, headers={"Authorization": f"Bearer {self.token}"})
        try:
            tls = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=self.ca_file))
            with urllib.request.build_opener(urllib.request.ProxyHandler({}), tls).open(request, timeout=5):
                return True
        except OSError:
            return False
