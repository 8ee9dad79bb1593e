"""Ports and listeners for tests that run side by side. Nothing here mistakes another test's."""

import contextlib
import os
import socket
import subprocess
import time
from pathlib import Path


@contextlib.contextmanager
def reserved_port():
    """A port of 127.0.0.1 that the kernel gives to nobody else, but a listener with SO_REUSEADDR
    can have by asking for it."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        yield holder.getsockname()[1]


def rows_of(table):
    path = Path("/proc/net", table)
    return [row.split() for row in path.read_text().splitlines()[1:]] if path.exists() else []


def owns_a_socket(pid, inodes):
    names = {f"socket:[{inode}]" for inode in inodes}
    with contextlib.suppress(FileNotFoundError, PermissionError, ProcessLookupError):
        # A descriptor may close, or the process end, while this looks.
        return any(os.readlink(fd) in names for fd in Path(f"/proc/{pid}/fd").iterdir())
    return False


def listens_on_tcp(pid):
    return owns_a_socket(pid, [row[9] for row in rows_of("tcp") + rows_of("tcp6") if row[3] == "0A"])


def listens_on_embedded_cm(pid):
    listeners = [row for row in rows_of("unix") if row[3] == "00010000"]
    return owns_a_socket(pid, [row[6] for row in listeners if row[-1].startswith("@verbena-cm")])


def listens_on_kernel_cm(pid):
    command = ["rdma", "resource", "show", "cm_id", "pid", str(pid)]
    return "LISTEN" in subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE).stdout


def await_listener(process, listens=listens_on_tcp, patience=120):
    """Returns once that very process listens, or has ended."""
    deadline = time.monotonic() + patience
    while process.poll() is None and not listens(process.pid):
        if time.monotonic() > deadline:
            process.kill()
            raise TimeoutError(f"{process.args} does not listen")
        time.sleep(0.005)
