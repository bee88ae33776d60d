"""Confines the calling process with Landlock and seccomp. Neither needs root or a user namespace."""

import ctypes
import os
import struct
import sys
import sysconfig
from pathlib import Path
from typing import Any

from stepwell.sandbox import seccomp
from stepwell.sandbox.syscalls import OTHERS

WRITE_FILE, READ_FILE, READ_DIR, REMOVE_FILE, MAKE_FILE, TRUNCATE = 1 << 1, 1 << 2, 1 << 3, 1 << 5, 1 << 8, 1 << 14
REMOVE_DIR, MAKE_DIR, MOVE = 1 << 4, 1 << 7, 1 << 13
RIGHTS_IN_VERSION = {1: 13, 2: 14}
LIBRARIES = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/usr/share/zoneinfo")
SET_PARENT_DEATH_SIGNAL, SET_SECCOMP, SET_NO_NEW_PRIVILEGES = 1, 22, 38
SIGKILL, FILTER_MODE, CAPABILITIES_V3 = 9, 2, 0x20080522


class Unavailable(Exception):
    """This system can't confine a process."""


def package_folders() -> list[str]:
    return [entry for entry in sys.path if Path(entry).name in ("site-packages", "dist-packages")]


def _longs(*values: Any) -> list[Any]:
    return [ctypes.c_long(value) if isinstance(value, int) else value for value in values]


class Confinement:
    """Prepared once, so that each forked child enters it with a few system calls.

    Landlock and seccomp are applied each by itself, since some hosts have only one. gVisor has no Landlock.
    """

    def __init__(self, scratch: str | None = None) -> None:
        if sys.platform != "linux" or os.uname().machine not in seccomp.ARCHITECTURES or sys.maxsize < 2**32:
            raise Unavailable("it needs 64-bit Linux on x86-64 or AArch64")
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._numbers = {name: seccomp.number(name) for name in OTHERS}
        self._ruleset: int | Unavailable
        try:
            self._ruleset = self._file_rules(scratch)
        except Unavailable as error:
            self._ruleset = error
        code = seccomp.program()
        self._filter = ctypes.create_string_buffer(code, len(code))
        self._program = struct.pack("HP", len(code) // 8, ctypes.addressof(self._filter))

    def _file_rules(self, scratch: str | None) -> int:
        version = self._syscall("landlock_create_ruleset", 0, 0, 1)
        handled = (1 << RIGHTS_IN_VERSION.get(version, 15)) - 1
        ruleset = self._syscall("landlock_create_ruleset", struct.pack("Q", handled), 8, 0)

        python = (sysconfig.get_path("stdlib"), f"{sys.base_prefix}/lib", *package_folders())
        rules = dict.fromkeys((*LIBRARIES, *python), READ_FILE | READ_DIR)
        rules |= {
            "/etc/ld.so.cache": READ_FILE,
            "/dev/urandom": READ_FILE,
            "/dev/null": READ_FILE | WRITE_FILE | TRUNCATE,
        }
        if scratch:
            rules[scratch] = READ_FILE | READ_DIR | WRITE_FILE | REMOVE_FILE | MAKE_FILE | TRUNCATE
            rules[scratch] |= MAKE_DIR | REMOVE_DIR | MOVE
        for path, rights in rules.items():
            if Path(path).exists():
                descriptor = os.open(path, os.O_PATH)
                self._syscall("landlock_add_rule", ruleset, 1, struct.pack("=Qi", rights & handled, descriptor), 0)
                os.close(descriptor)
        return ruleset

    def enter(self) -> None:
        """Applies all that works, and then raises if anything didn't.

        It can't be undone, and covers only the calling thread and those that it starts.
        """
        gaps = []
        for protection, gap in (
            (self._drop_privileges, "privileges are kept"),
            (self._restrict_files, "files are unprotected without Landlock"),
            (self._filter_calls, "the network and other processes are unprotected without seccomp"),
        ):
            try:
                protection()
            except Unavailable as error:
                gaps.append(f"{gap}: {error}")
        if gaps:
            raise Unavailable("; ".join(gaps))

    def _drop_privileges(self) -> None:
        self._checked("prctl", self._libc.prctl(*_longs(SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0)))
        self._syscall("capset", struct.pack("Ii", CAPABILITIES_V3, 0), bytes(24))

    def _restrict_files(self) -> None:
        if isinstance(self._ruleset, Unavailable):
            raise self._ruleset
        self._syscall("landlock_restrict_self", self._ruleset, 0)
        os.close(self._ruleset)

    def _filter_calls(self) -> None:
        self._checked("seccomp", self._libc.prctl(*_longs(SET_SECCOMP, FILTER_MODE, self._program, 0, 0)))

    def die_with_parent(self) -> None:
        self._checked("prctl", self._libc.prctl(*_longs(SET_PARENT_DEATH_SIGNAL, SIGKILL, 0, 0, 0)))

    def _syscall(self, name: str, *arguments: Any) -> int:
        return self._checked(name, self._libc.syscall(*_longs(self._numbers[name], *arguments)))

    def _checked(self, name: str, result: int) -> int:
        if result < 0:
            raise Unavailable(f"{name} failed: {os.strerror(ctypes.get_errno())}")
        return result
