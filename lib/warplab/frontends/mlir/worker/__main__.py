"""Answers requests until its parent goes away."""

import os
import pkgutil
import resource
import signal
import typing

import msgspec
from mlir import ir

from warplab.frontends.mlir.messages import MAX_MEMORY_BYTES, MAX_SECONDS, Problem, Reply, receive, send
from warplab.frontends.mlir.worker.reading import Refused, problem_in


def _reply(job: str, arguments: list[msgspec.Raw]) -> Reply:
    function = pkgutil.resolve_name(f"{__package__}.{job}")
    types = typing.get_type_hints(function).values()
    context = ir.Context()
    context.allow_unregistered_dialects = True  # so that Triton's and a toy language's can be read, in generic form
    context.enable_multithreading(False)
    try:
        with context, ir.Location.unknown():
            value = function(*(msgspec.msgpack.decode(raw, type=kind) for raw, kind in zip(arguments, types)))  # noqa: B905
        return Reply(msgspec.Raw(msgspec.msgpack.encode(value)))
    except Refused as refused:
        return Reply(problem=refused.problem)
    except ir.MLIRError as error:
        return Reply(problem=problem_in(error))
    except (ValueError, RuntimeError, TypeError, OverflowError, MemoryError) as error:  # the bindings' own refusals
        said = str(error).strip().partition("\n")[0].rpartition(" error: ")[2]
        return Reply(problem=Problem(said or type(error).__name__))


def main() -> None:
    requests, replies = open(os.dup(0), "rb"), open(os.dup(1), "wb")  # noqa: SIM115
    os.dup2(2, 1)  # what MLIR prints must not pass for a reply
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # a notebook's interrupt reaches every process, and the parent decides
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, resource.getrlimit(resource.RLIMIT_DATA)[1]))
    while (request := receive(requests)) is not None:
        signal.alarm(MAX_SECONDS)  # which ends the process, even in native code and with no parent left
        reply = _reply(*msgspec.msgpack.decode(request, type=tuple[str, list[msgspec.Raw]]))
        signal.alarm(0)
        send(replies, msgspec.msgpack.encode(reply))


main()
