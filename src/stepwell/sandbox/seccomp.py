"""A seccomp filter that refuses every system call but those that a plain computation needs."""

import errno
import os
import socket
import struct

from stepwell.sandbox.syscalls import ALLOWED, OTHERS

ARCHITECTURES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}

LOAD, AND, JUMP_IF_EQUAL, RETURN = 0x20, 0x54, 0x15, 0x06
NUMBER_AT, ARCHITECTURE_AT, ARGUMENTS_AT = 0, 4, 16
ALLOW, KILL, FAIL = 0x7FFF0000, 0x80000000, 0x00050000
REFUSE = FAIL | errno.EPERM
CLONE_THREAD = 0x10000
SOCKET_TYPE_BITS, SET_NON_BLOCKING = 0xF, 0x5421
EVERY_BIT = 0xFFFFFFFF
# Duplicating a descriptor, its flags, and SQLite's advisory locks. F_SETOWN and leases would reach other processes.
FCNTL_COMMANDS = (0, 1, 2, 3, 4, 5, 6, 7, 1030)

Instruction = tuple[int, int, int, int]


def number(name: str) -> int | None:
    return (ALLOWED | OTHERS)[name][ARCHITECTURES[os.uname().machine][0]]


def _when(name: str, body: list[Instruction]) -> list[Instruction]:
    call = number(name)
    return [] if call is None else [(JUMP_IF_EQUAL, 0, len(body), call), *body]


def _by_argument(index: int, mask: int, values: tuple[int, ...], then: int, otherwise: int) -> list[Instruction]:
    tests = [(JUMP_IF_EQUAL, len(values) - position, 0, value) for position, value in enumerate(values)]
    return [
        (LOAD, 0, 0, ARGUMENTS_AT + 8 * index),
        (AND, 0, 0, mask),
        *tests,
        (RETURN, 0, 0, otherwise),
        (RETURN, 0, 0, then),
    ]


def program() -> bytes:
    code = [
        (LOAD, 0, 0, ARCHITECTURE_AT),
        (JUMP_IF_EQUAL, 1, 0, ARCHITECTURES[os.uname().machine][1]),
        (RETURN, 0, 0, KILL),
        (LOAD, 0, 0, NUMBER_AT),
    ]
    for name in ALLOWED:
        code += _when(name, [(RETURN, 0, 0, ALLOW)])
    for name, flags in (("open", 1), ("openat", 2)):
        # Before Linux 6.2, Landlock lets a file be truncated by opening it without write access.
        code += _when(name, _by_argument(flags, os.O_TRUNC | 3, (os.O_TRUNC, os.O_TRUNC | 3), REFUSE, ALLOW))
    for name, mode in (("mkdir", 1), ("mkdirat", 2)):
        # A folder that its owner can't open could be neither measured nor removed.
        code += _when(name, _by_argument(mode, 0o700, (0o700,), ALLOW, REFUSE))
    code += _when("umask", _by_argument(0, 0o700, (0,), ALLOW, REFUSE))
    code += _when("fcntl", _by_argument(1, EVERY_BIT, FCNTL_COMMANDS, ALLOW, REFUSE))
    code += _when("prlimit64", _by_argument(0, EVERY_BIT, (0,), ALLOW, REFUSE))
    code += _when("clone", _by_argument(0, CLONE_THREAD, (CLONE_THREAD,), ALLOW, REFUSE))
    # Unlike a datagram socket, a connected stream can't be pointed at another address.
    code += _when("socketpair", _by_argument(1, SOCKET_TYPE_BITS, (socket.SOCK_STREAM,), ALLOW, REFUSE))
    # These errors make Python and the C library fall back to calls that can be filtered.
    code += _when("clone3", [(RETURN, 0, 0, FAIL | errno.ENOSYS)])
    code += _when("ioctl", _by_argument(1, EVERY_BIT, (SET_NON_BLOCKING,), ALLOW, FAIL | errno.ENOTTY))
    code.append((RETURN, 0, 0, REFUSE))
    return b"".join(struct.pack("HBBI", *instruction) for instruction in code)
