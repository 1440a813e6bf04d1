"""The life of a `serve` process: connect, listen, run, and drain on a signal."""

import asyncio
import logging
import signal
import socket
import time
from collections.abc import Coroutine
from contextlib import AsyncExitStack, closing
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import uvloop

from extender.cli.chores import Chore
from extender.cli.demo import greeting
from extender.cli.listening import listen
from extender.cli.logs import log_loop_error, start_logging
from extender.cli.options import Address, ApiOptions, ServeOptions, WebhookOptions
from extender.cluster.api import Cluster
from extender.cluster.kubernetes import KubernetesCluster, connect
from extender.cluster.readonly import ReadOnlyCluster
from extender.cluster.reports import group_of
from extender.model.errors import InputError
from extender.runtime.api_service import ROUND_SECONDS, ApiServiceKeeper
from extender.runtime.certificates import CertificateKeeper
from extender.runtime.history_record import HistoryRecord
from extender.runtime.leadership import Leadership
from extender.runtime.runtime import Runtime
from extender.runtime.shadow.recorder import Recorder
from extender.runtime.usage_record import UsageRecord
from extender.web.app import Apps
from extender.web.tls import CertificateError, ServingCertificate

log = logging.getLogger(__name__)

_LEASE_SECONDS = 1
_USAGE_SECONDS = 5
_HISTORY_SECONDS = 1
_CERTIFICATE_SECONDS = 2
# The API server may call the webhook of a deleted pod until kube-proxy has caught up.
_LINGER_SECONDS = 5


def run_server(options: ServeOptions, embedded: Cluster | None) -> None:
    start_logging(options.settings.scheduler_name)
    uvloop.run(_serve(options, embedded))


async def _serve(options: ServeOptions, embedded: Cluster | None) -> None:
    loop, stopping = asyncio.get_running_loop(), asyncio.Event()
    loop.set_exception_handler(log_loop_error)
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stopping.set)
    cluster = embedded or await connect(options.kubeconfig)
    async with AsyncExitStack() as stack:
        stack.push_async_callback(cluster.close)
        server = _Server(options, ReadOnlyCluster(cluster) if options.shadow else cluster, stack)
        await server.start()
        await server.run_until(stopping)


class _Server:
    def __init__(self, options: ServeOptions, cluster: Cluster, stack: AsyncExitStack) -> None:
        self._options = options
        self._cluster = cluster
        self._stack = stack
        self._runtime = Runtime(
            options.settings,
            options.gpu_mode,
            cluster,
            shadow=options.shadow,
            standby=options.leader_lease is not None,
            placeholder_owner=options.placeholder_owner,
            recorder=stack.enter_context(closing(Recorder(options.record))) if options.record else None,
        )
        self._certificate = ServingCertificate()
        self._tasks: list[asyncio.Task[Any]] = []
        self._chores: list[Chore] = []
        self._api_service: ApiServiceKeeper | None = None
        self._draining = False

    async def start(self) -> None:
        """The listeners open first, so that probes and the webhook answer while the cluster loads."""
        options, probes = self._options, {"/readyz": self._why_not_ready}
        self._stack.push_async_callback(self._stop_tasks)
        if options.webhook is not None:
            self._keep_certificate(options.webhook)
            probes["/readyz/webhook"] = self._why_no_certificate
        if options.leader_lease is not None:
            leadership = Leadership(
                self._cluster,
                options.leader_lease,
                socket.gethostname(),
                self._runtime.engine.role,
                self._runtime.why_not_ready,
            )
            self._chores.append(Chore("the Lease", _LEASE_SECONDS, lambda: leadership.sync(time.monotonic())))
            probes["/healthz/leader"] = leadership.why_step_down
            self._keep_records(options.leader_lease)
        apps = Apps(self._runtime, probes)
        address = await listen(self._stack, apps.everything(options.listen.host), options.listen)
        if options.status_listen is not None:
            await listen(
                self._stack, apps.read_only() if options.status_api else apps.status(), options.status_listen
            )
        if options.webhook is not None:
            webhook = apps.webhook(lambda: self._draining)
            await listen(self._stack, webhook, options.webhook.listen, self._certificate.context)
        if options.api is not None:
            await self._serve_through_api_server(apps, options.api)
        for chore in self._chores:
            await chore.once()
            self._spawn(chore.repeat())
        self._spawn(self._runtime.run())
        self._spawn(self._announce(address))

    async def run_until(self, stopping: asyncio.Event) -> None:
        self._spawn(stopping.wait())
        done, _ = await asyncio.wait(self._tasks, return_when=asyncio.FIRST_COMPLETED)
        if self._api_service is not None:
            # Beside the drain, and also where a task has failed.
            leaving = asyncio.create_task(self._api_service.leave())
            self._stack.push_async_callback(asyncio.wait, [leaving])
        for task in done:
            task.result()
        log.info("stopping, once the binds in flight have ended")
        self._draining = True
        linger = _LINGER_SECONDS if self._options.webhook else 0
        await asyncio.gather(self._runtime.binder.drain(), asyncio.sleep(linger))

    def _spawn(self, work: Coroutine[Any, Any, object]) -> None:
        """The process ends when any of these does."""
        self._tasks.append(asyncio.create_task(work))

    async def _stop_tasks(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _announce(self, address: Address) -> None:
        await self._runtime.ready.wait()
        url = f"http://{Address(address.host or '127.0.0.1', address.port)}"
        log.info("serving", extra={"url": url})
        if self._options.demo:
            print(greeting(url), flush=True)
        await asyncio.Event().wait()

    async def _serve_through_api_server(self, apps: Apps, api: ApiOptions) -> None:
        if not isinstance(self._cluster, KubernetesCluster):
            raise InputError("--api-listen needs a real cluster")
        certificate = ServingCertificate(asks_for_certificate=True)
        group = group_of(self._options.settings.scheduler_name)
        keeper = ApiServiceKeeper(self._cluster, group, api.service, api.listen.port, certificate.use)
        await listen(
            self._stack, apps.aggregated(lambda: keeper.proxy_names), api.listen, certificate.context
        )
        self._api_service = keeper

        async def sync() -> None:
            await keeper.sync(time.monotonic(), is_loaded=self._runtime.ready.is_set())

        self._chores.append(Chore("the APIService", ROUND_SECONDS, sync))

    def _keep_records(self, lease: tuple[str, str]) -> None:
        runtime, role, driver = self._runtime, self._runtime.engine.role, self._runtime.driver
        usage = UsageRecord(self._cluster, lease, runtime.engine, runtime.card_time, driver.see)
        history = HistoryRecord(self._cluster, lease, runtime.history)

        async def sync_usage() -> None:
            await usage.sync(driver.now(), may_count=role.active and runtime.why_not_ready() is None)

        async def sync_history() -> None:
            await history.sync(driver.now(), leads=role.active)

        self._chores += [
            Chore("the card-hours", _USAGE_SECONDS, sync_usage, is_vital=False),
            Chore("the history of evictions", _HISTORY_SECONDS, sync_history, is_vital=False),
        ]

    def _keep_certificate(self, webhook: WebhookOptions) -> None:
        source = webhook.certificate
        if isinstance(source, Path):
            try:
                self._certificate.read(source)
            except CertificateError as error:
                raise InputError(str(error)) from None
            self._spawn(self._certificate.follow(source))
        else:
            keeper = CertificateKeeper(
                self._cluster, source.secret, source.configuration, self._certificate.use
            )
            self._chores.append(
                Chore("the certificate", _CERTIFICATE_SECONDS, lambda: keeper.sync(datetime.now(UTC)))
            )

    def _why_not_ready(self) -> str | None:
        return "cardledger is shutting down" if self._draining else self._runtime.why_not_ready()

    def _why_no_certificate(self) -> str | None:
        return None if self._certificate.loaded else "the webhook has no certificate yet"
