"""The fork server. Jobs go straight to its children, so no child inherits another's tests in memory."""

import gc
import importlib
import json
import os
import random
import resource
import shutil
import signal
import site
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, NoReturn

from stepwell.sandbox import candidate, checker, host, tracer
from stepwell.sandbox.confinement import Confinement, Unavailable
from stepwell.sandbox.scratch import empty
from stepwell.sandbox.wire import receive, send

PRELOADED = ("bisect", "copy", "heapq", "itertools", "math", "re", "string", "typing")
MAX_FILE_BYTES = 16 * 2**20
MAX_DESCRIPTORS = 32
TRAINER, PEER = 3, 4
"""A child's descriptors after the standard three."""


def serve(reply: Callable[[Any], None], scratch: str, unconfined: bool, libraries: list[str]) -> None:
    """Standard input is a socket. `F` with descriptors forks a child, and `E` ends the children."""
    control = socket.socket(fileno=0)
    children: list[int] = []
    try:
        try:
            confinement = Confinement(scratch)
            problem = _trial(confinement)
        except Unavailable as error:
            confinement, problem = None, str(error)
        reply(problem)
        if problem and not unconfined:
            return
        _warm_up(scratch, libraries)
        while (request := socket.recv_fds(control, 1, 5))[0]:
            if request[0] == b"F":
                children.append(_fork(request[1], confinement, partly=bool(problem)))
            else:
                control.sendall(json.dumps(_end(children, scratch)).encode())
    finally:
        _end(children, scratch)
        shutil.rmtree(scratch, ignore_errors=True)


def _trial(confinement: Confinement) -> str | None:
    """What a child would be left free to do. Raises if the attempt would kill it."""
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            confinement.enter()
        except Unavailable as error:
            os.write(writer, str(error).encode())
        os._exit(0)
    os.close(writer)
    with os.fdopen(reader) as gaps:
        if os.waitpid(child, 0)[1]:
            raise Unavailable("the kernel refused to apply Landlock or seccomp")
        return gaps.read() or None


def _warm_up(scratch: str, libraries: list[str]) -> None:
    for name in (*PRELOADED, *libraries):
        with suppress(ImportError):  # Then only the code that imports it fails.
            importlib.import_module(name)
    site.setquit()
    # Landlock can't guard a file's mode and dates, so setting them is refused. Copying works without that.
    vars(shutil).update(dict.fromkeys(("copymode", "copystat"), lambda *_, **__: None))
    os.chdir(scratch)
    sys.argv[:] = ["solution.py"]
    sys.set_int_max_str_digits(0)
    gc.freeze()  # Or each child's collector would copy every page.


def _end(children: list[int], scratch: str) -> list[int]:
    """Kills the children, empties the scratch folder, and returns the children's exit statuses."""
    for child in children:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child, signal.SIGKILL)
        with suppress(ProcessLookupError):
            os.kill(child, signal.SIGKILL)
    statuses = [os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children]
    children.clear()
    empty(scratch)
    return statuses


def _fork(descriptors: list[int], confinement: Confinement | None, *, partly: bool) -> int:
    child = os.fork()
    if child == 0:
        _child(descriptors, confinement, partly)
    for descriptor in descriptors:
        os.close(descriptor)
    return child


def _child(descriptors: list[int], confinement: Confinement | None, partly: bool) -> NoReturn:
    status = 1
    try:
        os.setsid()
        if confinement:
            try:
                confinement.die_with_parent()
                confinement.enter()
            except Unavailable:
                if not partly:
                    raise
        # Ascending order is safe: each received descriptor is at least as high as its destination.
        for destination, descriptor in enumerate(descriptors):
            os.dup2(descriptor, destination)
        os.closerange(len(descriptors), 64)
        trainer = Connection(TRAINER)
        job = receive(trainer, None)
        _limit(job["memory_bytes"], job.get("file_bytes", MAX_FILE_BYTES))
        random.seed(0)
        send(trainer, os.getpid())  # It is confined, and has run none of the job yet.
        if job["role"] == "script":
            status = candidate.run_script(job, partial(send, trainer))
        elif job["role"] == "trace":
            status = tracer.trace(job, trainer)
        elif job["role"] == "host":
            status = host.serve(job, Connection(PEER))
        else:
            status = checker.check(job, Connection(PEER), trainer)
    finally:
        os._exit(status)


def _limit(memory_bytes: int, file_bytes: int) -> None:
    limits = {resource.RLIMIT_FSIZE: file_bytes, resource.RLIMIT_NOFILE: MAX_DESCRIPTORS, resource.RLIMIT_CORE: 0}
    if sys.platform == "linux":  # macOS refuses this one.
        limits[resource.RLIMIT_AS] = memory_bytes
    for kind, limit in limits.items():
        ceiling = resource.getrlimit(kind)[1]
        resource.setrlimit(kind, (limit if ceiling == resource.RLIM_INFINITY else min(limit, ceiling),) * 2)
