"""`serve`: its flags, checked and turned into options."""

import os
from pathlib import Path
from typing import Annotated

import typer

from extender.cli.files import read_dump, read_settings
from extender.cli.options import Address, ApiOptions, ServeOptions, WebhookOptions, namespaced
from extender.devices.hami.admission import read_gpu_mode
from extender.model.errors import InputError

_DEMO = Path(__file__).with_name("demo")
_ADDRESS, _NAMESPACED = "HOST:PORT", "NAMESPACE/NAME"


def serve(
    kubeconfig: Annotated[
        Path | None,
        typer.Option(help="The cluster. Default: in-cluster credentials, else the usual kubeconfig."),
    ] = None,
    cluster: Annotated[
        Path | None, typer.Option(help="Run with no cluster, on `kubectl get nodes,pods -A -o yaml` output.")
    ] = None,
    demo: Annotated[bool, typer.Option("--demo", help="Run with no cluster, on an example.")] = False,
    config: Annotated[Path | None, typer.Option(help="The settings file.")] = None,
    listen: Annotated[
        str, typer.Option(metavar=_ADDRESS, help="Serves everything, /bind too: keep it on loopback.")
    ] = "127.0.0.1:8888",
    shadow: Annotated[
        bool, typer.Option("--shadow", help="Write nothing; compare with what happens.")
    ] = False,
    record: Annotated[
        Path | None, typer.Option(help="With --shadow: append what is seen to this file, for `ab`.")
    ] = None,
    status_listen: Annotated[
        str | None, typer.Option(metavar=_ADDRESS, help="Serves probes and metrics alone.")
    ] = None,
    status_api: Annotated[
        bool, typer.Option("--status-api", help="There too: the API and the dashboard, to anyone.")
    ] = False,
    api_listen: Annotated[
        str | None, typer.Option(metavar=_ADDRESS, help="Serves the API to Kubernetes' API server, over TLS.")
    ] = None,
    api_service: Annotated[
        str | None, typer.Option(metavar=_NAMESPACED, help="The Service that leads there, on the same port.")
    ] = None,
    webhook_listen: Annotated[
        str | None, typer.Option(metavar=_ADDRESS, help="Serves the webhook alone, over TLS.")
    ] = None,
    webhook_cert_dir: Annotated[
        Path | None, typer.Option(help="A folder with the webhook's tls.crt and tls.key.")
    ] = None,
    webhook_secret: Annotated[
        str | None, typer.Option(metavar=_NAMESPACED, help="Make and renew the certificate in this Secret.")
    ] = None,
    webhook_configuration: Annotated[
        str | None, typer.Option(metavar="NAME", help="The MutatingWebhookConfiguration that must trust it.")
    ] = None,
    leader_lease: Annotated[
        str | None,
        typer.Option(metavar=_NAMESPACED, help="Stand by unless this host's kube-scheduler holds the Lease."),
    ] = None,
    placeholder_owner: Annotated[
        str | None,
        typer.Option(metavar=_NAMESPACED, help="The ConfigMap that owns the pods which ask for nodes."),
    ] = None,
) -> None:
    """Run the extender."""
    if (kubeconfig is not None) + (cluster is not None) + demo > 1:
        raise InputError("give only one of --kubeconfig, --cluster and --demo")
    if shadow and (webhook_listen or leader_lease or api_listen):
        raise InputError(
            "a shadow writes nothing, so it takes no --webhook-listen, --leader-lease or --api-listen"
        )
    if status_api and status_listen is None:
        raise InputError("--status-api needs --status-listen")
    if record is not None and not shadow:
        raise InputError("--record needs --shadow")
    if demo:
        cluster, config = _DEMO / "cluster.yaml", config or _DEMO / "settings.yaml"
    settings = read_settings(config)
    options = ServeOptions(
        settings=settings,
        gpu_mode=read_gpu_mode(os.environ, settings.resource_names.count),
        kubeconfig=kubeconfig,
        listen=Address.parse("--listen", listen),
        status_listen=None if status_listen is None else Address.parse("--status-listen", status_listen),
        status_api=status_api,
        api=ApiOptions.parse(api_listen, api_service),
        webhook=WebhookOptions.parse(webhook_listen, webhook_cert_dir, webhook_secret, webhook_configuration),
        leader_lease=None if leader_lease is None else namespaced("--leader-lease", leader_lease),
        placeholder_owner=None
        if placeholder_owner is None
        else namespaced("--placeholder-owner", placeholder_owner),
        shadow=shadow,
        record=record,
        demo=demo,
    )
    # Imported here so that the other commands start without the server's libraries.
    from extender.cli.server import run_server
    from extender.cluster.embedded import EmbeddedCluster

    run_server(options, None if cluster is None else EmbeddedCluster(read_dump(cluster)))
