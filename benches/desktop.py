#!/usr/bin/env python3
"""Measures several hosts with seven real servers, started directly and through mcpbay.

It needs Linux, npx and uvx, and installs the servers under target/. It must run as root, since the
gateway lets no other account read its memory map. docs/performance.md has the method.
"""

import argparse
import ctypes
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mean, median
from typing import Any, NamedTuple, TypeVar

Json = dict[str, Any]
Item = TypeVar("Item")
Result = TypeVar("Result")

FOLDER = Path(__file__).resolve().parent.parent / "target/desktop"
SCRATCH = FOLDER / "scratch"
STATE, STATE_AFTER_CHECK = SCRATCH / "state", SCRATCH / "state-after-check"
CONFIG, LOG = SCRATCH / "config/gateway.toml", SCRATCH / "stderr"

SERVERS = {
    "memory": ["npx", "-y", "@modelcontextprotocol/server-memory"],
    "everything": ["npx", "-y", "@modelcontextprotocol/server-everything"],
    "filesystem": ["npx", "-y", "@modelcontextprotocol/server-filesystem", "."],
    "thinking": ["npx", "-y", "@modelcontextprotocol/server-sequential-thinking"],
    "time": ["uvx", "mcp-server-time"],
    "fetch": ["uvx", "mcp-server-fetch"],
    "git": ["uvx", "mcp-server-git"],
}
CALLS: list[tuple[str, str, Json]] = [
    ("memory", "read_graph", {}),
    ("time", "get_current_time", {"timezone": "UTC"}),
]

# How long the hosts stay after the last reply, so that work which is put off counts too.
STAY_SECONDS = 5
# How long processes may take to end by themselves once their hosts have left.
EXIT_SECONDS = 20
# The share of the available memory that servers which are started directly may take.
MEMORY_SHARE = 0.75
LAUNCHES = 21
PR_SET_CHILD_SUBREAPER = 36


@dataclass(frozen=True)
class Scenario:
    name: str
    hosts: int
    projects: int
    # The hosts take turns in offering these.
    capabilities: tuple[Json, ...] = ({},)


SCENARIOS = [
    Scenario("3 hosts in 1 project", 3, 1),
    # These are the capabilities of Claude Code, Codex and Gemini CLI.
    Scenario(
        "3 different hosts in 1 project",
        3,
        1,
        ({"roots": {}, "elicitation": {}}, {"elicitation": {}}, {"roots": {}}),
    ),
    Scenario("3 hosts in 3 projects", 3, 3),
    Scenario("20 hosts in 5 projects", 20, 5),
]


class Sample(NamedTuple):
    processes: float
    pss_mib: float
    rss_mib: float
    cpu_seconds: float
    seconds: float


class Connection:
    """A host's connection to a server or to mcpbay, which it starts in its project."""

    def __init__(self, command: list[str], project: Path, capabilities: Json) -> None:
        self.command, self.project, self.last_id = command, project, 0
        with LOG.open("a") as log:
            self.process = subprocess.Popen(
                command, cwd=project, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log
            )
        hello = {"protocolVersion": "2025-11-25", "clientInfo": {"name": "bench", "version": "1"}}
        self.request("initialize", hello | {"capabilities": capabilities})
        self.send({"method": "notifications/initialized"})
        self.tools = [tool["name"] for tool in self.request("tools/list", {})["tools"]]

    def send(self, message: Json) -> None:
        assert self.process.stdin
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0"} | message).encode() + b"\n")
        self.process.stdin.flush()

    def request(self, method: str, params: Json) -> Json:
        self.last_id += 1
        self.send({"id": self.last_id, "method": method, "params": params})
        for message in map(json.loads, self.process.stdout or []):
            if message.get("method") == "roots/list":
                roots = [{"uri": self.project.as_uri()}]
                self.send({"id": message["id"], "result": {"roots": roots}})
            elif "method" not in message:
                if "error" in message or message["result"].get("isError"):
                    sys.exit(f"{method} failed in {self.command}: {message}")
                return dict(message["result"])
        sys.exit(f"{self.command} ended; see {LOG}")

    def call(self, tool: str, arguments: Json) -> None:
        self.request("tools/call", {"name": tool, "arguments": arguments})

    def close(self) -> None:
        assert self.process.stdin
        self.process.stdin.close()


Host = Callable[[Path, Json], list[Connection]]


def direct_host(project: Path, capabilities: Json) -> list[Connection]:
    started = at_once(lambda command: Connection(command, project, capabilities), SERVERS.values())
    servers = dict(zip(SERVERS, started, strict=True))
    for server, tool, arguments in CALLS:
        servers[server].call(tool, arguments)
    return started


class Gateway:
    def __init__(self, program: Path) -> None:
        self.program = str(program.resolve())

    def check(self) -> None:
        """Writes the config, runs `mcpbay check`, and keeps the state that this leaves."""
        tables = (
            f"[servers.{name}]\ncommand = {json.dumps(command)}\nargs = {json.dumps(args)}\n"
            for name, (command, *args) in SERVERS.items()
        )
        CONFIG.parent.mkdir()
        CONFIG.write_text("".join(tables))
        subprocess.run([self.program, "check"], cwd=project(0), stdout=sys.stderr, check=True)
        end_descendants()
        shutil.copytree(STATE, STATE_AFTER_CHECK)

    def reset(self) -> None:
        """Forgets what earlier runs have cached."""
        shutil.rmtree(STATE)
        shutil.copytree(STATE_AFTER_CHECK, STATE)

    def connect(self, project: Path, capabilities: Json) -> Connection:
        connection = Connection([self.program, "serve"], project, capabilities)
        if missing := set(SERVERS) - {tool.split("__")[0] for tool in connection.tools}:
            sys.exit(f"the list lacks the tools of {missing}; see {LOG}")
        return connection

    def host(self, project: Path, capabilities: Json) -> list[Connection]:
        connection = self.connect(project, capabilities)
        for server, tool, arguments in CALLS:
            connection.call(f"{server}__{tool}", arguments)
        return [connection]


def project(number: int) -> Path:
    folder = SCRATCH / f"project{number}"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def at_once(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    with ThreadPoolExecutor(max_workers=64) as threads:
        return list(threads.map(function, items))


def descendants() -> list[int]:
    """Returns the running processes that this one has started, directly or not."""
    children: dict[int, list[int]] = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(FileNotFoundError, ProcessLookupError):
            state, parent, *_ = stat.read_text().rpartition(")")[2].split()
            if state != "Z":
                children.setdefault(int(parent), []).append(int(stat.parent.name))
    found = [os.getpid()]
    for pid in found:
        found += children.get(pid, [])
    return found[1:]


def end_descendants(grace_seconds: float = EXIT_SECONDS) -> None:
    """Waits for every descendant, which adds its CPU time to that of this process's children."""
    deadline = time.monotonic() + grace_seconds
    with suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            time.sleep(0.01)
            for pid in descendants() if time.monotonic() > deadline else []:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)


@contextmanager
def connections() -> Iterator[list[Connection]]:
    """Closes the connections that are put in the list, and waits until no process is left."""
    opened: list[Connection] = []
    yield opened
    for connection in opened:
        connection.close()
    end_descendants()


def mib(file: str, *names: str) -> float:
    """Adds up the named figures of a file under /proc. A process that has ended has none."""
    with suppress(FileNotFoundError, ProcessLookupError):
        rows = map(str.split, Path("/proc", file).read_text().splitlines())
        return sum(int(row[1]) for row in rows if row[0].rstrip(":") in names) / 1024
    return 0


def memory(pids: Iterable[int], *names: str) -> float:
    return sum(mib(f"{pid}/smaps_rollup", *names) for pid in pids)


def cpu_of_ended_descendants() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run(scenario: Scenario, host: Host) -> Sample:
    def start(number: int) -> list[Connection]:
        capabilities = scenario.capabilities[number % len(scenario.capabilities)]
        return host(project(number % scenario.projects), capabilities)

    def footprint() -> tuple[int, float, float]:
        pids = descendants()
        return len(pids), memory(pids, "Pss"), memory(pids, "Rss")

    cpu_before, began = cpu_of_ended_descendants(), time.monotonic()
    with connections() as opened:
        for of_host in at_once(start, range(scenario.hosts)):
            opened += of_host
        seconds, at_last_reply = time.monotonic() - began, footprint()
        time.sleep(STAY_SECONDS)
        processes, pss, rss = max(at_last_reply, footprint(), key=lambda figures: figures[1])
    return Sample(processes, pss, rss, cpu_of_ended_descendants() - cpu_before, seconds)


def compare(scenario: Scenario, gateway: Gateway, rounds: int, max_direct_hosts: int) -> None:
    """Prints the rows of one scenario. Each figure is the median of the interleaved rounds."""
    scaled = replace(scenario, hosts=min(scenario.hosts, max_direct_hosts))
    direct_samples, gateway_samples = [], []
    for _ in range(rounds):
        direct_samples.append(run(scaled, direct_host))
        gateway.reset()
        gateway_samples.append(run(scenario, gateway.host))
    direct, through = (
        Sample(*map(median, zip(*samples, strict=True)))
        for samples in (direct_samples, gateway_samples)
    )

    def row(first: str, second: str, figures: Iterable[float], formats: str) -> None:
        cells = map(format, figures, formats.split())
        print("|", " | ".join([first, second, *cells]), "|", flush=True)

    is_scaled = scaled.hosts < scenario.hosts
    label = f"directly, only {scaled.hosts} hosts" if is_scaled else "directly"
    row(scenario.name, label, direct, ".0f ,.0f ,.0f .2f .2f")
    row("", "through mcpbay", through, ".0f ,.0f ,.0f .2f .2f")
    if not is_scaled:
        row("", "ratio", (a / b for a, b in zip(direct, through, strict=True)), ".1f " * 5)


def measure_launches(gateway: Gateway) -> None:
    """Prints the time from launch to the full list, and the memory of each further host."""

    def launch(opened: list[Connection]) -> float:
        folder, began = project(0), time.monotonic()
        opened.append(gateway.connect(folder, {}))
        return (time.monotonic() - began) * 1000

    gateway.reset()
    first = []
    for _ in range(LAUNCHES):
        with connections() as opened:
            first.append(launch(opened))

    with connections() as opened:
        launch(opened)
        time.sleep(STAY_SECONDS)
        background = [json.loads(record.read_text())["pid"] for record in STATE.glob("run/*.json")]
        before = memory(background, "Anonymous")
        attached = [launch(opened) for _ in range(LAUNCHES)]
        time.sleep(STAY_SECONDS)
        growth = (memory(background, "Anonymous") - before) / LAUNCHES
        own = mean(memory([it.process.pid], "Private_Clean", "Private_Dirty") for it in opened[1:])

    for name, times in [("first host", first), ("attached host", attached)]:
        figures = f"median {median(times):.1f} ms, slowest {max(times):.1f} ms"
        print(f"Launch to the list of {len(opened[0].tools)} tools, {name}: {figures}")
    print(f"Each further host: {own:.2f} MiB of private pages, and {growth:.2f} MiB in the gateway")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mcpbay", type=Path, help="the binary to measure")
    parser.add_argument("filter", nargs="?", default="", help='part of a scenario, or "launch"')
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--max-direct-hosts", type=int, help="default: as many as fit in memory")
    options = parser.parse_intermixed_args()
    if os.geteuid() != 0:
        sys.exit("only root can read the gateway's memory map")
    if not (shutil.which("npx") and shutil.which("uvx")):
        sys.exit("npx and uvx must be on the PATH")

    shutil.rmtree(SCRATCH, ignore_errors=True)
    os.environ |= {
        "npm_config_cache": str(FOLDER / "npm"),
        "UV_CACHE_DIR": str(FOLDER / "uv"),
        "MCPBAY_CONFIG": str(CONFIG),
        "MCPBAY_STATE_DIR": str(STATE),
    }
    # The background gateway leaves its parent. It then becomes a child of this process, as does
    # every other orphan, so that no process's memory or CPU time is missed.
    if ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) != 0:
        sys.exit("cannot become a subreaper")

    # This fills the launchers' caches. Several hosts share pages, so each takes less than this one.
    one_host = run(Scenario("", 1, 1), direct_host)
    fitting = int(mib("meminfo", "MemAvailable") * MEMORY_SHARE / one_host.pss_mib)
    gateway = Gateway(options.mcpbay)
    gateway.check()

    if scenarios := [it for it in SCENARIOS if options.filter in it.name]:
        print("| Hosts | Servers | Processes | PSS, MiB | RSS, MiB | CPU, s | Last reply, s |")
        print("|---|---|--:|--:|--:|--:|--:|")
        for scenario in scenarios:
            compare(scenario, gateway, options.rounds, options.max_direct_hosts or fitting)
        print("\nPSS divides a page among the processes that share it; RSS counts it in each.\n")
    if options.filter in "launch":
        measure_launches(gateway)


if __name__ == "__main__":
    try:
        main()
    finally:
        end_descendants(grace_seconds=0)
