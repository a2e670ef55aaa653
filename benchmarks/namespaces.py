"""Hosts on one Linux machine, as network namespaces with no way out. Needs root, iproute2 and strace."""

import os
import re
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

SERVER_HOST = "10.77.0.1"


def _name(host: str) -> str:
    return f"ecgfed-{os.getpid()}-{host}"


def _ip(host: str, command: str) -> None:
    subprocess.run(["ip", "-n", _name(host), *command.split()], check=True)


def on(host: str) -> list[str]:
    return ["ip", "netns", "exec", _name(host)]


@contextmanager
def hosts(sites: Sequence[str]) -> Iterator[None]:
    """A server with a cable to each site. No site can reach another."""
    try:
        for host in ("server", *sites):
            subprocess.run(["ip", "netns", "add", _name(host)], check=True)
            _ip(host, "link set lo up")
        _ip("server", f"address add {SERVER_HOST}/32 dev lo")
        for number, site in enumerate(sites, 1):
            _ip("server", f"link add to-{site} type veth peer name uplink netns {_name(site)}")
            _ip("server", f"address add 10.77.{number}.1/24 dev to-{site}")
            _ip(site, f"address add 10.77.{number}.2/24 dev uplink")
            set_link(site, "up")
            _ip(site, "link set uplink up")
            _ip(site, f"route add default via 10.77.{number}.1")
        yield
    finally:
        for host in ("server", *sites):
            subprocess.run(["ip", "netns", "delete", _name(host)], check=False)


def set_link(site: str, state: str) -> None:
    _ip("server", f"link set to-{site} {state}")


def throttle(site: str, kilobits: int) -> None:
    """Slow the site's cable each way, behind a queue of two seconds, as a cheap modem has."""
    for host, device in (("server", f"to-{site}"), (site, "uplink")):
        shaping = f"qdisc replace dev {device} root tbf rate {kilobits}kbit burst 4kb latency 2s"
        subprocess.run(["tc", "-n", _name(host), *shaping.split()], check=True)


def traced(log: Path) -> list[str]:
    return ["strace", "-f", "-qq", "--seccomp-bpf", "-e", "trace=connect,bind,sendto,sendmsg", "-o", str(log)]


def addresses(log: Path) -> set[str]:
    """Every internet address that a traced process dialled, sent to or bound."""
    pattern = r'(\w+)\(.*sin6?_port=htons\((\d+)\).*?"([\da-f.:]+)"'
    return {f"{call} {host}:{port}" for call, port, host in re.findall(pattern, log.read_text())}
