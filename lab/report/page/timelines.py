"""Congestion window and throughput over time, from a trial's socket samples."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from lab import units
from lab.evidence.trial import SocketSample, Trial
from lab.report.page.exhibits import Exhibit
from lab.report.page.plots import Axis, Plot, Point

_MOST_SOCKETS = 4
_MOST_STEPS = 80
_FEW_SAMPLES = 12  # up to this many, each is drawn as a dot too
_MOST_STRETCH = 25  # one trial's length over the other's. Beyond it, the shorter would be a sliver


def senders(trial: Trial) -> list[list[SocketSample]]:
    """The traces of the sockets that carried the load, from the lowest peak of a window to the highest."""
    traces = [[s for s in trace if s.cwnd and not s.state.startswith("SYN")] for trace in trial.traces()]
    sent = [(max(s.sent_bytes or s.acked_bytes or 0 for s in trace), trace) for trace in traces if trace]
    most = max((size for size, _ in sent), default=0)
    busy = [trace for size, trace in sent if size > most / 100]
    return sorted(busy, key=lambda trace: max(sample.cwnd or 0 for sample in trace))


def _windows(trial: Trial) -> tuple[list[list[Point]], int]:
    """Of many senders, a few from the weakest to the strongest; and how many there are."""
    traces = senders(trial)
    places = np.linspace(0, len(traces) - 1, min(len(traces), _MOST_SOCKETS)).round().astype(int)
    return [[(s.time_s, s.cwnd or 0) for s in traces[at]] for at in places], len(traces)


def throughput(trial: Trial, sample_every_s: float) -> list[Point]:
    """Bytes that TCP delivered in order, as steps."""
    ends = {host for flow in trial.flows for host in (flow.client, flow.server)}  # and so not a proxy
    traces = [trace for trace in trial.traces() if not ends or trace[0].host in ends]
    # A scripted peer has no socket, so only its sender's count of acknowledged bytes is there.
    field = "received_bytes" if any(trace[-1].received_bytes for trace in traces) else "acked_bytes"
    end_s = max((trace[-1].time_s for trace in traces), default=0)
    if end_s <= 0:
        return []
    # Data comes in a burst each round trip, which shorter steps would show as noise.
    rtt_s = min((trace[-1].min_rtt_us for trace in traces if trace[-1].min_rtt_us), default=0) / 1e6
    steps = min(max(round(end_s / max(sample_every_s, 2 * rtt_s)), 1), _MOST_STEPS)
    edges, total = np.linspace(0, end_s, steps + 1), np.zeros(steps + 1)
    for trace in traces:
        times = [max(trace[0].time_s - sample_every_s, 0), *(sample.time_s for sample in trace)]
        counts = np.maximum.accumulate([0, *(getattr(sample, field) or 0 for sample in trace)])
        total += np.interp(edges, times, counts)
    rates = 8 * np.diff(total) / np.diff(edges)
    return [(float(edge), float(rate)) for at, rate in enumerate(rates) for edge in edges[at : at + 2]]


def _plot(title: str, unit: str, lines: Mapping[str, list[list[Point]]], group: Sequence[Exhibit]) -> Plot:
    points = [point for each in lines.values() for line in each for point in line]
    plot = Plot(
        title, Axis.from_zero([x for x, _ in points], "s"), Axis.from_zero([y for _, y in points], unit)
    )
    for exhibit in group:
        for line in lines[exhibit.style]:
            plot.legend[exhibit.style] = exhibit.name
            plot.line(exhibit.style, line)
            if len(line) <= _FEW_SAMPLES and not unit:
                plot.dots(f"small {exhibit.style}", line)
    return plot


def timelines(exhibits: Sequence[Exhibit], sample_every: str) -> Iterator[Plot]:
    """Only those that have something to show. Trials share a plot unless their lengths are far apart."""
    # In a UDP test the only TCP is iperf3's control connection.
    tcp = [e for e in exhibits if not e.trial.flows or any(f.lost_share is None for f in e.trial.flows)]
    lengths = [exhibit.trial.duration_s for exhibit in tcp]
    together = not tcp or max(lengths) <= _MOST_STRETCH * min(lengths)
    for group in [tcp] if together else [[exhibit] for exhibit in tcp]:
        found = {exhibit.style: _windows(exhibit.trial) for exhibit in group}
        windows = _plot("Congestion window, in segments", "", {s: w for s, (w, _) in found.items()}, group)
        windows.note = f"Sampled every {sample_every}."
        if (most := max((count for _, count in found.values()), default=0)) > _MOST_SOCKETS:
            windows.note += f" {_MOST_SOCKETS} of {most} senders, from the weakest to the strongest."
        rates = {e.style: [throughput(e.trial, units.seconds(sample_every))] for e in group}
        rate = _plot("Throughput", "bit/s", {s: [*filter(None, r)] for s, r in rates.items()}, group)
        rate.note = "In-order bytes of all sockets. It can top the link's rate as a hole is filled."
        if any(len(line) == 2 for [line] in rates.values()):
            rate.note = "A trial of very few samples or round trips shows only its mean."
        yield from (plot for plot in (windows, rate) if plot.marks)
