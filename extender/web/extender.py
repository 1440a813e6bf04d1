"""The routes that kube-scheduler calls."""

import time
from collections.abc import Awaitable, Callable, Iterator
from http import HTTPStatus

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from extender.cluster.api import PODS, ApiError
from extender.cluster.embedded import EmbeddedCluster
from extender.devices.lock import Holder
from extender.explain.privacy import Viewer
from extender.model import kube
from extender.model.errors import InputError
from extender.model.limits import MAX_BODY_BYTES
from extender.placement.placer import FULL_ACCOUNT
from extender.runtime.pacing import paced
from extender.runtime.runtime import Runtime
from extender.web import wire
from extender.web.bodies import json_reply, read_body
from extender.web.streaming import JSON, stream


class _NotReadyError(Exception):
    pass


class ExtenderRoutes:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._engine, cluster = runtime.engine, runtime.cluster
        self._embedded = cluster if isinstance(cluster, EmbeddedCluster) else None

    def routes(self) -> list[web.RouteDef]:
        routes = [
            # kube-scheduler discards the body of any status but 200, and shows an `Error` on the pod.
            web.post("/filter", self._handler("filter", self._filter, HTTPStatus.OK)),
            web.post("/bind", self._handler("bind", self._bind, HTTPStatus.OK)),
            web.post("/prioritize", self._handler("prioritize", self._prioritize)),
            web.post("/preempt", self._handler("preempt", self._preempt)),
        ]
        if self._embedded is not None:
            routes.append(web.delete("/api/v1/pods/{namespace}/{name}", self._delete_pod))
        return routes

    def _handler(
        self,
        verb: str,
        answer: Callable[[bytearray], Awaitable[object]],
        not_ready: HTTPStatus = HTTPStatus.SERVICE_UNAVAILABLE,
    ) -> Handler:
        meters = self._runtime.meters

        async def handle(request: web.Request) -> web.StreamResponse:
            started = time.perf_counter()
            try:
                message = await answer(await read_body(request, MAX_BODY_BYTES))
            except InputError as error:
                return json_reply(wire.Outcome(f"bad {verb} call: {error}"), HTTPStatus.BAD_REQUEST)
            except _NotReadyError as error:
                return json_reply(wire.Outcome(str(error)), not_ready)
            if isinstance(message, Iterator):
                reply = await stream(request, JSON, paced(message), compress=False)
            else:
                reply = json_reply(message)
            meters.called(verb, time.perf_counter() - started)
            return reply

        return handle

    def _require_ready(self) -> None:
        if (cause := self._runtime.why_not_ready()) is not None:
            raise _NotReadyError(cause)

    def _accept(self, pod: kube.Pod, raw: msgspec.Raw) -> kube.Pod:
        self._require_ready()
        if self._embedded is not None:
            self._embedded.adopt(pod, raw)
        return pod

    async def _filter(self, body: bytearray) -> wire.FilterResult | Iterator[bytes]:
        args = kube.decode(body, wire.FilterArgs)
        names = args.offered(self._runtime.engine.ledger)
        with self._runtime.driver.step() as now:
            verdict = self._engine.filter(pod := self._accept(args.read_pod(), args.pod), names, now)
            if len(names) > FULL_ACCOUNT:
                verdict = self._engine.narrow(pod, verdict, now)
        result, owner = wire.FilterResult(), Viewer(pod.metadata.namespace, self._runtime.namespaces)
        if verdict.unresolvable:
            refused, nominated = verdict.refused, pod.status.nominated_node_name
            if nominated and nominated in refused:
                # kube-scheduler would otherwise give up the node on which its victims are leaving.
                result.failed_nodes = wire.failed_nodes({nominated: refused[nominated]}, owner)
                refused = {name: refusal for name, refusal in refused.items() if name != nominated}
            result.failed_and_unresolvable_nodes = wire.failed_nodes(refused, owner)
        else:
            result.failed_nodes = wire.failed_nodes(verdict.refused, owner)
        if args.nodes is None:
            result.node_names = wire.node_names(verdict.passed)
            return result
        by_name = dict(zip(names, args.nodes.items or (), strict=True))
        return wire.filter_pieces(result, [by_name[name] for name in verdict.passed])

    async def _prioritize(self, body: bytearray) -> object:
        args = kube.decode(body, wire.FilterArgs)
        names = args.offered(self._runtime.engine.ledger)
        with self._runtime.driver.step() as now:
            scores = self._engine.prioritize(self._accept(args.read_pod(), args.pod), names, now)
        return wire.host_priorities(scores)

    async def _bind(self, body: bytearray) -> wire.Outcome:
        args = kube.decode(body, wire.BindArgs)
        if not (args.pod_name and args.pod_namespace and args.node):
            raise InputError("PodName, PodNamespace and Node must not be empty")
        self._require_ready()
        pod = Holder(args.pod_namespace, args.pod_name)
        cause = await self._runtime.binder.bind(pod, args.pod_uid, args.node) or ""
        return wire.Outcome(Viewer(pod.namespace, self._runtime.namespaces).text(cause))

    async def _preempt(self, body: bytearray) -> wire.PreemptResult:
        args = kube.decode(body, wire.PreemptArgs)
        pod, offered = self._accept(args.read_pod(), args.pod), args.candidates()
        proposed = {node: [victim.uid for victim in victims.pods or ()] for node, victims in offered.items()}
        driver = self._runtime.driver
        chosen = await driver.run(self._engine.preempt(pod, proposed, driver.now()))
        return wire.PreemptResult(
            {
                node: wire.MetaVictims([wire.MetaPod(uid) for uid in uids], offered[node].violations)
                for node, uids in chosen.items()
            }
        )

    async def _delete_pod(self, request: web.Request) -> web.Response:
        """With no cluster there is no kubectl, so this is how a pod ends."""
        assert self._embedded is not None
        try:
            self._embedded.delete(PODS, request.match_info["namespace"], request.match_info["name"])
        except ApiError as error:
            return json_reply(wire.Outcome(str(error)), HTTPStatus.NOT_FOUND)
        return json_reply(wire.Outcome())
