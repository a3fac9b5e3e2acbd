"""`tcplab diagnose`: name the cause in a user's own files, or in a run."""

from pathlib import Path
from typing import Annotated

import typer

from lab.cli import options
from lab.errors import InputError

EXAMPLE = "Example: ss -tinom > ss.txt; nstat -asz > nstat.txt; tcplab diagnose ss.txt nstat.txt trace.pcap"

Files = Annotated[
    list[Path] | None,
    typer.Argument(
        metavar="FILE...",
        help="Files, folders or stored runs. With - or none, standard input.",
        show_default=False,
        readable=False,
    ),
]


def diagnose(files: Files = None, as_json: options.Json = False) -> None:
    """Name the cause in the output of ss, nstat, netstat -s, iperf3 or tcpdump, in a capture, or in a run.

    Each file is known by its content. Exits 0 whenever the input could be read, whatever was found.
    """
    from lab.diagnosis import examine
    from lab.report import diagnosis, terminal

    try:
        outcome = examine(files or [Path("-")])
    except InputError as error:  # it may quote a file, or its name
        raise InputError(diagnosis.printable(str(error))) from None
    if as_json:
        options.print_json(outcome)
    else:
        terminal.show(diagnosis.page(outcome))
