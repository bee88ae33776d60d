"""Tells an error that the sandbox caused from one that the code raised."""

from opcode import opmap

REFUSED = "the sandbox refused a process, a socket or a file"


def is_refusal(error: BaseException | None) -> bool:
    """Whether a system call was denied, here or in the other process. `raise PermissionError` doesn't count."""
    if not isinstance(error, PermissionError):
        return False
    origin = error.__traceback__
    while origin and origin.tb_next:
        origin = origin.tb_next
    from_call = origin is not None and origin.tb_frame.f_code.co_code[origin.tb_lasti] != opmap["RAISE_VARARGS"]
    return from_call or vars(error).get("_refused") is True
