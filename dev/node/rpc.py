"""gRPC on a Unix socket, from the `.proto` files beside this one."""

import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import grpc

from dev.node.machine import hand_over

# A call's request type, and the coroutine or async generator that answers it.
Method = tuple[Any, Callable[..., Any]]


def messages(name: str) -> Any:
    return grpc.protos(f"dev/node/{name}.proto")


def encode(message: Any) -> bytes:
    return bytes(message.SerializeToString())


async def serve(path: Path, services: Mapping[str, Mapping[str, Method]]) -> grpc.aio.Server:
    server = grpc.aio.server()
    for service, methods in services.items():
        handlers = {name: _handler(*method) for name, method in methods.items()}
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, handlers)])
    server.add_insecure_port(f"unix:{path}")
    hand_over(path)
    await server.start()
    return server


def _handler(request_type: Any, answer: Callable[..., Any]) -> Any:
    streams = inspect.isasyncgenfunction(answer)
    kind = grpc.unary_stream_rpc_method_handler if streams else grpc.unary_unary_rpc_method_handler
    return kind(answer, request_type.FromString, encode)
