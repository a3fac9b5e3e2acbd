"""The summary lines of iperf3's ordinary output."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from lab.readers.iperf3 import Iperf3Run, WindowReport

_REPORT = re.compile(
    r"\[\s*(?P<stream>\d+|SUM)\](?:\[(?P<way>[TR]X-[CS])\])?\s+"
    r"(?P<start>\d+(?:\.\d+)?)\s*-\s*(?P<end>\d+(?:\.\d+)?)\s+sec\s+"
    r"[\d.]+\s+[KMGT]?Bytes\s+(?P<rate>\d{1,20}(?:\.\d+)?)\s+(?P<prefix>[KMGT]?)(?P<unit>bits|Bytes)/sec(?P<rest>.*)"
)
_RULE = re.compile(r"(?:- ){5}")
_NEW_RUN = re.compile(r"Connecting to host|Accepted connection from")
_ERROR = re.compile(r"iperf3: (?:error|interrupt) - (.*)")
_LOSS = re.compile(r"(?<!\d)(\d{1,20})/\s*(\d{1,20})\s+\(")
_WINDOW = re.compile(r"\s+(\d{1,12})\s+(\d{1,12}(?:\.\d+)?)\s+([KMGT]?)Bytes")
_POWERS = {"": 0, "K": 1, "M": 2, "G": 3, "T": 4}


@dataclass(frozen=True)
class _Report:
    stream: str
    role: str | None
    seconds: float
    rate_bps: float
    retransmits: int | None
    loss: tuple[int, int] | None
    window: WindowReport | None


def is_text_output(text: str) -> bool:
    return bool(_REPORT.search(text) or _ERROR.search(text))


def read_text_output(text: str) -> list[Iperf3Run]:
    """Each run, to the three digits that iperf3 prints. With `--bidir`, the client-to-server direction."""
    runs = []
    for found, intervals in _summaries(text):
        totals = [report for report in intervals if report.stream == "SUM"] or intervals
        runs.append(
            replace(
                _run(found) if isinstance(found, list) else Iperf3Run(error=found),
                interval_bps=tuple(report.rate_bps for report in totals),
                windows=tuple(report.window for report in intervals if report.window),
            )
        )
    return runs


def _summaries(text: str) -> Iterator[tuple[list[_Report] | str, list[_Report]]]:
    """The reports that sum up each run, or the error that ended it, and those of its intervals."""
    summary: list[_Report] = []
    intervals: list[_Report] = []
    after_rule = unfinished = False
    for line in [*text.splitlines(), "Connecting to host"]:
        error = _ERROR.search(line)
        if error or _NEW_RUN.search(line) or _RULE.search(line):
            if summary:
                yield summary, intervals
                unfinished, intervals = False, []
            if error:
                yield error[1].strip(), intervals
            elif unfinished and not _RULE.search(line):
                yield "the run ended before iperf3 wrote its totals", intervals
            summary, after_rule = [], bool(_RULE.search(line))
            unfinished, intervals = unfinished and after_rule, intervals if after_rule else []
        elif (match := _REPORT.search(line)) and match["way"] not in ("RX-C", "TX-S"):
            report = _report(match)
            if report.role or (after_rule and report.loss and float(match["start"]) == 0):
                if any((each.stream, each.role) == (report.stream, report.role) for each in summary):
                    yield summary, intervals
                    summary, intervals = [], []
                summary.append(report)
            else:
                unfinished = True
                intervals.append(report)


def _report(match: re.Match[str]) -> _Report:
    words = match["rest"].split()
    role = next((word for word in words if word in ("sender", "receiver")), None)
    power = _POWERS[match["prefix"]]
    loss = _LOSS.search(match["rest"])
    window = _WINDOW.match(match["rest"])
    cwnd_bytes = round(float(window[2]) * 1024 ** _POWERS[window[3]]) if window else 0
    return _Report(
        match["stream"],
        role,
        float(match["end"]) - float(match["start"]),
        float(match["rate"]) * (1000**power if match["unit"] == "bits" else 8 * 1024**power),
        int(words[0])
        if role == "sender" and not loss and words[0].isdecimal() and len(words[0]) <= 20
        else None,
        (int(loss[1]), int(loss[2])) if loss else None,
        WindowReport(match["stream"], float(match["end"]), cwnd_bytes, int(window[1])) if window else None,
    )


def _run(summary: list[_Report]) -> Iperf3Run:
    totals = [report for report in summary if report.stream == "SUM"] or summary
    by_role = {report.role: report for report in totals}
    sent, received = by_role.get("sender"), by_role.get("receiver")
    best = received or sent or totals[-1]
    lost, packets = best.loss or (None, None)
    # Old UDP prints one line with no role: the rate that was sent, and what was lost of it.
    arrived = 1 - lost / packets if best.role is None and lost and packets else 1
    return Iperf3Run(
        received_bps=best.rate_bps * arrived,
        seconds=best.seconds,
        retransmits=sent.retransmits if sent else None,
        lost_packets=lost,
        packets=packets,
        protocol="UDP" if best.loss else "TCP",
        sent_bps=sent.rate_bps if sent else None if best.role else best.rate_bps,
        estimated=received is None,
    )
