"""The table of comparisons. A new row or peer is an entry here."""

import os
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from model import BUILD, Contender, Knob, Row

KIB, MIB = 1 << 10, 1 << 20
SIZES = [8, 4 * KIB, 64 * KIB, MIB]
MESSAGE_SIZES = sorted([*SIZES, 256])

RING = Contender("bare ring", [f"{BUILD}/bench/ring", "bench"])


def knob(name: str, *values: object) -> Knob:
    """Leaves `name` at its default, or sets it to one of `values`."""
    return [{}, *({name: str(value)} for value in values)]


def window_knobs(test: str, size: int) -> list[Knob]:
    if test.endswith("-bw"):
        windows = [2, 4, 8, 16, 32] if size > 16 * KIB else [8, 16, 32, 64, 128, 256]
    elif test == "send-lat":
        windows = [2, 16] if size > 16 * KIB else [2, 16, 64, 256]
    else:
        return []
    return [[{"--window": str(window)} for window in sorted(windows, key=lambda w: w != 16)]]


def verbena(test: str, size: int) -> Contender:
    """With its default settings. Only the window is chosen."""
    return Contender(
        "Verbena",
        [f"{BUILD}/bin/verbena", "bench"],
        fixed={"--device": "shm0"},
        knobs=window_knobs(test, size),
        remember_tuning=False,
    )


def default_ucx(test: str, size: int, memory: str) -> Contender:
    """As it comes, on shared memory. Only the window and the kind of memory are chosen."""
    memories = [knob("--memory", "caller")] if memory == "owned" else []
    return Contender(
        "UCX default",
        [f"{BUILD}/bench/ucx", "bench"],
        # The last two only shorten its start.
        fixed={"UCX_TLS": "sm", "UCX_MODULES": "cma", "UCX_MEM_BISTRO_GRACE_DURATION": "0"},
        knobs=memories + window_knobs(test, size),
        test=test,
    )


def ucx(test: str, size: int, memory: str) -> Contender:
    """With whichever of the settings that `ucx_info -f` documents serve it best."""
    default = default_ucx(test, size, memory)
    # Without cma, UCX copies through shared segments, which can be several times as fast.
    transports = [{"UCX_TLS": "posix,sysv"}, {"UCX_TLS": "sm"}]
    protocols = knob("UCX_PROTO_ENABLE", "n") if test.startswith("send") else [{}]
    if test.startswith("send") and size >= KIB:
        protocols += [
            {"UCX_RNDV_THRESH": "inf"},
            {"UCX_RNDV_THRESH": "1K"},
            {"UCX_RNDV_THRESH": "1K", "UCX_RNDV_SCHEME": "rkey_ptr"},
            {"UCX_RNDV_THRESH": "1K", "UCX_PROTO_ENABLE": "n"},
        ]
    knobs = [[transport | protocol for transport in transports for protocol in protocols]]
    knobs += default.knobs
    knobs.append(knob("UCX_MM_FIFO_SIZE", 64, 1024))
    if size < KIB:
        # The least that holds a message together with UCX's 28-byte header and its tag.
        knobs.append(knob("UCX_MM_FIFO_ELEM_SIZE", (size + 36 + 63) // 64 * 64))
    else:
        knobs.append(knob("UCX_BUILTIN_MEMCPY_MIN", "1K", "inf"))
        knobs.append(knob("UCX_NT_BUFFER_TRANSFER_MIN", 0))
    if size > 8 * KIB:
        knobs.append(knob("UCX_MM_SEG_SIZE", "17K", "33K"))
    return replace(default, name="UCX", knobs=knobs)


def libfabric(test: str, size: int) -> Contender:
    """Its shm provider, with whichever of the settings that fi_shm(7) documents serve it best."""
    fixed = {"FI_PROVIDER": "shm"}
    if newer := os.environ.get("LIBFABRIC_LIBRARY"):
        fixed["LD_PRELOAD"] = newer
    # Up to 4 KiB it sends at once. Beyond, it copies by system call or through shared segments.
    protocol = knob("BENCH_NO_INJECT", 1) if size <= 4 * KIB else knob("FI_SHM_DISABLE_CMA", 1)
    queues = [{}, {"FI_SHM_TX_SIZE": "256", "FI_SHM_RX_SIZE": "256"}]
    return Contender(
        "libfabric",
        [f"{BUILD}/bench/libfabric", "bench"],
        fixed,
        [protocol, *window_knobs(test, size), queues],
        test,
        ignores_memory=True,
    )


def bare_ring(test: str, size: int) -> list[Contender]:
    """The floor: no library, and at most one copy. It has no fast way to stream small messages."""
    if 4 * KIB <= size <= MIB:
        return [replace(RING, knobs=[knob("BENCH_MEMCPY", 1), *window_knobs(test, size)])]
    return [RING] if (test, size) == ("send-lat", 8) else []


def message_peers(test: str, size: int, memory: str) -> list[Contender]:
    return [ucx(test, size, memory), default_ucx(test, size, memory), libfabric(test, size)]


def channel_rows(sizes: list[int] | None) -> Iterator[Row]:
    for memory in ["owned", "caller"]:
        for operation in ["send", "write", "read"]:
            usual_sizes = MESSAGE_SIZES if (operation, memory) == ("send", "owned") else SIZES
            for test in [f"{operation}-lat", f"{operation}-bw"]:
                for size in sizes or usual_sizes:
                    peers = [ucx(test, size, memory)]
                    if operation == "send":
                        floor = bare_ring(test, size) if memory == "owned" else []
                        peers = message_peers(test, size, memory) + floor
                    yield Row(test, size, memory, verbena(test, size), peers)
        yield Row("atomic-lat", 8, memory, verbena("atomic-lat", 8), [ucx("atomic-lat", 8, memory)])


def messenger_rows(sizes: list[int]) -> Iterator[Row]:
    """Its buffers are never registered. A window only sets how many of them rotate, as for UCX."""
    for kind in ["lat", "bw"]:
        for size in sizes:
            ours = verbena(f"message-{kind}", size)
            peers = message_peers(f"send-{kind}", size, "caller")
            yield Row(f"message-{kind}", size, "caller", ours, peers)


def perftest_rows(sizes: list[int] | None) -> Iterator[Row]:
    """Each tool with its own defaults. Neither touches the payload."""

    def tool(name: str, fixed: dict[str, str]) -> Contender:
        adapter = Path(__file__).with_name("perftest.py")
        command = ["unshare", "-rn", sys.executable, "-B", str(adapter), name]
        return Contender(name, command, fixed, times_cache_line=False)

    ours, theirs = tool("perftest", {}), tool("ucx_perftest", {"UCX_TLS": "sm"})
    usual = {"send-lat": [8], "send-bw": [8, MIB], "write-bw": [MIB], "read-bw": [MIB]}
    for test, usual_sizes in usual.items():
        for size in sizes or usual_sizes:
            yield Row(f"ib-{test}", size, "caller", ours, [theirs])


def coroutine_rows() -> Iterator[Row]:
    command = [f"{BUILD}/bench/asio", "bench"]
    peers = [
        Contender("Asio TCP", command, test="tcp-echo-lat"),
        Contender("Asio TCP, spinning", command, test="spinning-tcp-echo-lat"),
    ]
    yield Row("echo-lat", 64, "caller", Contender("Verbena", command), peers)


def mpirun_rows(sizes: list[int]) -> Iterator[Row]:
    """Both sides under the same mpirun, which binds ranks to cores where there are enough."""

    def row(test: str, size: int, ranks: int, *knobs: Knob) -> Row:
        mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", str(ranks)]
        ours = Contender(
            "Verbena",
            [*mpirun, f"{BUILD}/bin/verbena", "bench"],
            fixed={"--device": "shm0"},
            times_cache_line=False,
        )
        theirs = Contender(
            "Open MPI",
            [*mpirun, f"{BUILD}/bench/open_mpi", "bench"],
            # Shared memory alone, which also spares MPI_Init its search for networks.
            fixed={"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,vader"},
            knobs=list(knobs),
            times_cache_line=False,
        )
        default = [replace(theirs, name="Open MPI default", knobs=[])] if knobs else []
        return Row(test, size, "caller", ours, [theirs, *default], f"{ranks} ranks")

    def algorithms(collective: str, *numbers: int) -> Knob:
        """As `ompi_info --param coll tuned --level 9` numbers them, and the coll/sm component."""
        forced = {"OMPI_MCA_coll_tuned_use_dynamic_rules": "1"}
        name = f"OMPI_MCA_coll_tuned_{collective}_algorithm"
        return [*knob("OMPI_MCA_coll_sm_priority", 100), *(forced | {name: str(n)} for n in numbers)]

    for ranks in [2, 8]:
        yield row("barrier", 0, ranks, algorithms("barrier", 1, 3, 4, 6))
    for size in sizes:
        copies = [knob("OMPI_MCA_btl_vader_single_copy_mechanism", "none")] if size > KIB else []
        for ranks in [2, 8]:
            yield row("all-reduce", size, ranks, algorithms("allreduce", 1, 3, 4, 5, 6), *copies)
    yield row("join", 0, 32)


def all_rows(sizes: list[int] | None) -> list[Row]:
    """At the usual sizes, or at these."""
    return [
        *channel_rows(sizes),
        *messenger_rows(sizes or [*MESSAGE_SIZES, 64 * MIB]),
        *perftest_rows(sizes),
        *coroutine_rows(),
        *mpirun_rows(sizes or [8, MIB]),
    ]
