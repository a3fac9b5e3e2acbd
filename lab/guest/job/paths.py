"""Builds a plan's paths on its fabric, with the commands that an administrator would type."""

import base64
import shlex
from collections.abc import Iterator
from ipaddress import ip_network
from itertools import combinations

from lab import units
from lab.guest.job import commands, shaping, wiring
from lab.guest.job.fabric import Address, Fabric, Port
from lab.guest.job.ops import op
from lab.plan import paths
from lab.plan.paths import AnyPath
from lab.plan.plan import Plan

_VLAN_ID = 100
_WIREGUARD_PORT = 51820
_START_A_HANDSHAKE, _HANDSHAKE_NS = "PersistentKeepalive = 65535\n", 20 * 10**6
# Private and public keys, for traffic that is no secret: the test vectors of RFC 7748.
_WIREGUARD_KEYS = (
    (
        "77076d0a7318a57d3c16c17251b26645df4c2f87ebc0992ab177fba51db92c2a",
        "8520f0098930a754748b7ddcb43ef75a0dbf3a0d26381af4eba4a98eaa9b4e6a",
    ),
    (
        "5dab087e624a8a4b79e17f8b83800ee66f3bb1292618b6fd1c2f8b27ff88e0eb",
        "de9edb7d7b7dc1b4d35b61c2ece435373f8343c85b78674dadfc7e146f882b4f",
    ),
)
_OVERHEAD_BYTES = {paths.Vxlan: 30, paths.Geneve: 30, paths.Gre: 4, paths.WireGuard: 40, paths.Ipsec: 40}
_IP_HEADER_BYTES = {4: 20, 6: 40}

_FIREWALL_CHAIN = """
  chain {hook} {{
    type filter hook {hook} priority filter; policy drop;
    ct state established,related accept
    meta l4proto 58 accept  # neighbour discovery is not tracked
    ct state invalid drop
    tcp flags & (syn | ack) != syn drop
    ct state new accept
  }}"""
_NAT = """table inet container {{
  chain published {{
    type nat hook prerouting priority -100;
    iifname != "{bridge}" {ip} daddr {outside} dnat {ip} to {inside}
  }}
  chain outgoing {{
    type nat hook postrouting priority 100;
    oifname != "{bridge}" {ip} saddr {inside} masquerade
  }}
}}"""


def tunnel_device(level: int, peer: int) -> str:
    return f"tunnel{level}-{peer}"


class PathBuilder:
    def __init__(self, plan: Plan, fabric: Fabric) -> None:
        self._plan, self._fabric = plan, fabric
        self._version = fabric.range.version
        # Handshakes that cross void each other, and cost 5 s. So one end starts as soon as both are set up,
        # which only the lone agent of a single machine knows.
        self._shakes_hands_first = not plan.kernels and not fabric.borrowed

    def _run(self, path: AnyPath, node: str, *lines: str, text: str = "") -> Iterator[bytes]:
        words = map(shlex.split, lines)
        return commands.run(self._plan, self._fabric, node, words, text=text, why=f", for {path.name},")

    def devices(self) -> Iterator[bytes]:
        """Creates the devices that take the NICs' addresses."""
        for port in self._fabric.ports:
            lower = port.device
            for upper in port.uppers:
                add = f"ip link add name {upper.device} index {upper.ifindex} mtu {port.link.mtu}"
                enslave = f"ip link set dev {lower} master {upper.device}"
                match upper.path:
                    case paths.Container():
                        lines = [f"{add} type bridge mcast_snooping 0", enslave]
                    case paths.Bond(mode=mode):
                        lines = [f"{add} type bond mode {mode}", f"ip link set dev {lower} down", enslave]
                    case paths.Vlan():
                        lines = [f"{add} link {lower} type vlan id {_VLAN_ID}"]
                    case paths.Macvlan():
                        lines = [f"{add} link {lower} type macvlan mode bridge"]
                    case _:
                        lines = [f"{add} link {lower} type ipvlan mode l2"]
                yield from self._run(upper.path, port.node, *lines, f"ip link set dev {upper.device} up")
                lower = upper.device

    def rest(self) -> Iterator[bytes]:
        """Sets up all that needs addresses and routes."""
        fabric = self._fabric
        yield from self._tunnels()
        for path in self._plan.paths:
            for host in path.hosts(fabric.network):
                machine = fabric.machine(host)
                match path:
                    case paths.Container():
                        yield from self._run(path, machine, "nft -f -", text=self._nat(host))
                    case paths.Ipvs():
                        yield from self._run(path, machine, "ipvsadm --restore", text=self._ipvs(path, host))
                        # As kube-proxy does. Otherwise a firewall calls ICMP for these flows invalid.
                        yield wiring.pin(fabric.nodes[machine], "net.ipv4.vs.conntrack", 1, optional=True)
                    case paths.Firewall():
                        chains = "".join(_FIREWALL_CHAIN.format(hook=hook) for hook in ("input", "forward"))
                        yield from self._run(
                            path, machine, "nft -f -", text=f"table inet firewall {{{chains}\n}}"
                        )
                    case paths.RateLimit():
                        lines = (line for nic in fabric.nics(host) for line in _traffic_control(path, nic))
                        yield from self._run(path, machine, *lines)

    def _nat(self, host: str) -> str:
        inside = self._fabric.ports_of(host)[0]
        return _NAT.format(
            bridge=inside.peer.uppers[0].device,
            ip="ip" if self._version == 4 else "ip6",
            outside=self._fabric.address(host),
            inside=inside.interface.ip,
        )

    def _ipvs(self, path: paths.Ipvs, host: str) -> str:
        """Port 0 stands for every port, and only a persistent service may have it."""
        addresses = self._fabric.address(host), self._fabric.ports_of(host)[0].interface.ip
        service, server = (f"{each}:0" if self._version == 4 else f"[{each}]:0" for each in addresses)
        return "".join(
            f"-A {protocol} {service} -s {path.scheduler} -p 60\n-a {protocol} {service} -r {server} -m\n"
            for protocol in ("-t", "-u")
        )

    def _tunnels(self) -> Iterator[bytes]:
        fabric, hosts = self._fabric, self._fabric.network.hosts
        overhead = 0
        for level, path in enumerate(fabric.tunnels, start=1):
            overhead += _OVERHEAD_BYTES[type(path)] + _IP_HEADER_BYTES[self._version]
            for number, pair in enumerate(combinations(hosts, 2), start=100 * level):
                for side, (host, peer) in enumerate((pair, pair[::-1])):
                    node, device = fabric.machine(host), tunnel_device(level, hosts.index(peer))
                    mtu = fabric.nics(host)[0].link.mtu - overhead
                    outer, inner = (
                        [fabric.address_at(h, at) for h in (host, peer)] for at in (level - 1, level)
                    )
                    yield from self._run(
                        path,
                        node,
                        *self._tunnel(path, f"ip link add name {device} mtu {mtu}", number, side, *outer),
                        f"ip link set dev {device} up",
                        f"ip address add {inner[0]} dev {device}" + " nodad" * (self._version == 6),
                        f"ip route add {inner[1]} dev {device}",
                    )
                    if isinstance(path, paths.WireGuard):
                        settings = _wireguard(number, side, outer[1], inner[1])
                        settings += _START_A_HANDSHAKE * (side == 1 and self._shakes_hands_first)
                        yield from self._run(
                            path, node, f"wg setconf {device} /proc/self/fd/0", text=settings
                        )
            if isinstance(path, paths.WireGuard) and self._shakes_hands_first:
                one_way_ns = sum(units.nanoseconds(link.delay) for link in fabric.network.links)
                yield op("rest", lasting=3 * one_way_ns + _HANDSHAKE_NS)

    def _tunnel(
        self, path: AnyPath, add: str, number: int, side: int, local: Address, remote: Address
    ) -> Iterator[str]:
        match path:
            case paths.Vxlan():
                yield f"{add} type vxlan id {number} local {local} remote {remote} dstport 4789"
            case paths.Geneve():
                yield f"{add} type geneve id {number} remote {remote}"
            case paths.Gre():
                kind = "gre" if self._version == 4 else "ip6gre encaplimit none"
                yield f"{add} type {kind} local {local} remote {remote}"
            case paths.WireGuard():
                yield f"{add} type wireguard"
            case _:
                yield f"{add} type xfrm dev lo if_id {number}"
                anywhere = ip_network((type(local)(0), 0))
                for sender, directions, ends in (
                    (side, ["out"], f"src {local} dst {remote}"),
                    (1 - side, ["in", "fwd"], f"src {remote} dst {local}"),
                ):
                    esp = f"{ends} proto esp spi {2 * number + sender + 256} mode tunnel"
                    cipher = f"aead 'rfc4106(gcm(aes))' 0x{'5a' * 20} 128"
                    yield f"ip xfrm state add {esp} if_id {number} replay-window 32 {cipher}"
                    selector = f"src {anywhere} dst {anywhere} if_id {number}"
                    yield from (f"ip xfrm policy add {selector} dir {way} tmpl {esp}" for way in directions)


def _wireguard(number: int, side: int, endpoint: Address, allowed: Address) -> str:
    private, public = (
        base64.b64encode(bytes.fromhex(key)).decode()
        for key in (_WIREGUARD_KEYS[side][0], _WIREGUARD_KEYS[1 - side][1])
    )
    port, at = _WIREGUARD_PORT + number, endpoint if endpoint.version == 4 else f"[{endpoint}]"
    return (
        f"[Interface]\nPrivateKey = {private}\nListenPort = {port}\n"
        f"[Peer]\nPublicKey = {public}\nEndpoint = {at}:{port}\nAllowedIPs = {allowed}\n"
    )


def _traffic_control(path: paths.RateLimit, nic: Port) -> list[str]:
    bits = round(units.bits_per_second(path.rate))
    dev, add = f"dev {nic.device}", f"tc qdisc replace {shaping.place_of_queue(nic)} handle 10:"
    # Bytes 2 and 3 are the length in IPv4, and 4 and 5 in IPv6. Under 256 is small.
    length = "at 2" if nic.interface.version == 4 else "at 4"
    small = f"tc filter add {dev} parent 10: protocol all u32 match u16 0 0xff00 {length} flowid 10:2"
    match path:
        case paths.Cake():
            return [f"{add} cake bandwidth {bits}bit"]
        case paths.Fq():
            return [f"{add} fq maxrate {bits}bit"]
        case paths.Hfsc():
            return [
                f"{add} hfsc default 3",
                f"tc class add {dev} parent 10: classid 10:1 hfsc ls rate {bits}bit ul rate {bits}bit",
                f"tc class add {dev} parent 10:1 classid 10:2 hfsc sc rate {bits // 2}bit",
                f"tc class add {dev} parent 10:1 classid 10:3 hfsc ls rate {bits // 2}bit",
                small,
            ]
        case paths.HtbTree():
            limits = f"ceil {bits}bit quantum {nic.link.frame_bytes}"
            return [
                f"{add} htb default 3",
                f"tc class add {dev} parent 10: classid 10:1 htb rate {bits}bit {limits}",
                f"tc class add {dev} parent 10:1 classid 10:2 htb rate {bits // 10}bit {limits} prio 0",
                f"tc class add {dev} parent 10:1 classid 10:3 htb rate {bits // 10}bit {limits} prio 1",
                small,
            ]
    burst = max(bits // 800, 2**17)  # 10 ms of the rate, and two GSO packets at least
    police = f"police rate {bits}bit burst {burst} mtu {2**17} conform-exceed drop/ok"
    return [f"tc qdisc add {dev} ingress", f"tc filter add {dev} ingress matchall action {police}"]
