"""The commands that run trials: `gate`, `run`, `reproduce` and `replay`."""

import sys
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from lab.cli import options
from lab.errors import InputError, LabError
from lab.run.options import (
    DEFAULT_GENERATED,
    DEFAULT_RESULTS,
    DEFAULT_SEED,
    DEFAULT_SUITE,
    DEFAULT_WATCHDOG_S,
    Request,
    generated_plans,
)

_TARGETS = "a kernel, a build tree, packages, apt:PACKAGE, a disk image, an AMI, host, fault:NAME or ssh:HOST"


def _judge(
    request: Request, paths: list[Path] | None, keyword: str, junit: Path | None, as_json: bool
) -> None:
    from lab.backends.virtual.head_start import head_start

    here = request.backend == "virtual" and not request.workers and request.cluster is None
    specs = [spec for spec in (request.baseline, request.candidate) if spec and here]
    with head_start(specs[: request.jobs], request.watchdog_s):
        _collect_and_judge(request, paths, keyword, junit, as_json)


def _collect_and_judge(
    request: Request, paths: list[Path] | None, keyword: str, junit: Path | None, as_json: bool
) -> None:
    from lab.cli.collect import collect
    from lab.plugin.collector import Collector
    from lab.plugin.outcomes import SuiteRun
    from lab.report import terminal
    from lab.report.junit import TestOutcome, check_destination, write_junit

    if junit:
        check_destination(junit)
    started = datetime.now().astimezone()
    suite = SuiteRun(request, Collector(request))
    try:
        suite.collector = collect(request, paths, keyword)
        suite.run()
    finally:
        if junit:  # always, or an earlier run's green report would stand for this one
            outcomes = [outcome for _, outcome in suite.outcomes()]
            if not suite.verdict and not any(outcome.failure for outcome in outcomes):
                outcomes.append(TestOutcome(nodeid="tcplab", failure=f"no verdict: {sys.exception()}"))
            try:
                write_junit(junit, outcomes, started)
            except LabError as error:  # which must not cost the verdict
                typer.echo(f"warning: {error}", err=True)
    assert suite.verdict
    if as_json:
        options.print_json(suite.verdict)
    terminal.show(terminal.run(suite.verdict), stderr=as_json)
    raise typer.Exit(suite.exit_code)


def gate(
    baseline: Annotated[str, typer.Option(metavar="TARGET", help=f"The kernel to compare with: {_TARGETS}.")],
    candidate: Annotated[str, typer.Option(metavar="TARGET", help="The kernel to judge.")],
    paths: options.Paths = None,
    baseline_sysctl: options.Sysctls = None,
    candidate_sysctl: options.Sysctls = None,
    suite: options.Suite = DEFAULT_SUITE,
    keyword: options.Keyword = "",
    exit_first: options.ExitFirst = False,
    trials: options.Trials = None,
    seed: options.Seed = DEFAULT_SEED,
    candidate_seed: Annotated[
        int | None, typer.Option(metavar="N", help="Another seed for the candidate.")
    ] = None,
    generated: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help=f"Generated plans to try. By default {DEFAULT_GENERATED} after the whole suite, else 0.",
        ),
    ] = None,
    generated_seed: Annotated[int | None, typer.Option(metavar="N", help="Another seed for those.")] = None,
    corpus: options.Corpus = None,
    no_explain: Annotated[
        bool, typer.Option("--no-explain", help="Do not explain the worst regression.")
    ] = False,
    policy: options.Policy = None,
    backend: options.Backend = "virtual",
    inventory: options.Inventory = None,
    host_kernel: options.HostKernels = None,
    no_cache: options.NoCache = False,
    jobs: options.Jobs = None,
    worker: options.Workers = None,
    cluster: options.Cluster = None,
    watchdog: options.Watchdog = DEFAULT_WATCHDOG_S,
    results: options.Results = DEFAULT_RESULTS,
    junit: options.Junit = None,
    as_json: options.Json = False,
) -> None:
    """Run the suite on two kernels and give one verdict.

    Exits 0 for a pass, 1 for a regression, 2 for bad input, 3 if inconclusive and 4 if the lab failed.
    """
    request = Request(
        command="gate",
        baseline=baseline,
        candidate=candidate,
        baseline_sysctls=tuple(baseline_sysctl or ()),
        candidate_sysctls=tuple(candidate_sysctl or ()),
        suite=suite,
        exit_first=exit_first,
        trials=trials,
        seed=seed,
        candidate_seed=candidate_seed,
        generated=generated_plans(
            generated, whole_suite=not paths and not keyword and suite == "full", backend=backend
        ),
        generated_seed=generated_seed,
        corpus=corpus,
        explain=not no_explain,
        policy=policy,
        backend=backend,
        inventory=inventory,
        host_kernels=tuple(host_kernel or ()),
        use_cache=not no_cache,
        jobs=jobs,
        workers=tuple(worker or ()),
        cluster=cluster,
        watchdog_s=watchdog,
        results=results,
    )
    _judge(request, paths, keyword, junit, as_json)


def run(
    target: Annotated[str, typer.Option(metavar="T", help=f"The kernel to measure: {_TARGETS}.")],
    paths: options.Paths = None,
    sysctl: options.Sysctls = None,
    suite: options.Suite = DEFAULT_SUITE,
    keyword: options.Keyword = "",
    exit_first: options.ExitFirst = False,
    trials: options.Trials = None,
    seed: options.Seed = DEFAULT_SEED,
    policy: options.Policy = None,
    backend: options.Backend = "virtual",
    inventory: options.Inventory = None,
    host_kernel: options.HostKernels = None,
    no_cache: options.NoCache = False,
    jobs: options.Jobs = None,
    worker: options.Workers = None,
    cluster: options.Cluster = None,
    watchdog: options.Watchdog = DEFAULT_WATCHDOG_S,
    results: options.Results = DEFAULT_RESULTS,
    junit: options.Junit = None,
    as_json: options.Json = False,
) -> None:
    """Measure one kernel and check its signatures. Exits as `gate` does."""
    request = Request(
        command="run",
        candidate=target,
        candidate_sysctls=tuple(sysctl or ()),
        suite=suite,
        exit_first=exit_first,
        trials=trials,
        seed=seed,
        policy=policy,
        backend=backend,
        inventory=inventory,
        host_kernels=tuple(host_kernel or ()),
        use_cache=not no_cache,
        jobs=jobs,
        workers=tuple(worker or ()),
        cluster=cluster,
        watchdog_s=watchdog,
        results=results,
    )
    _judge(request, paths, keyword, junit, as_json)


def reproduce(
    case: Annotated[
        str | None, typer.Argument(help="The case to show. Without it, the cases are listed.")
    ] = None,
    paths: options.Paths = None,
    target: Annotated[
        str | None,
        typer.Option(metavar="T", help="For a case that names no kernel. By default, the distribution's."),
    ] = None,
    brief: Annotated[
        bool, typer.Option("--brief", help="Only broken and cured, without the variations.")
    ] = False,
    seed: options.Seed = DEFAULT_SEED,
    backend: options.Backend = "virtual",
    inventory: options.Inventory = None,
    no_cache: options.NoCache = False,
    jobs: options.Jobs = None,
    watchdog: options.Watchdog = DEFAULT_WATCHDOG_S,
    results: options.Results = DEFAULT_RESULTS,
    as_json: options.Json = False,
) -> None:
    """Show a known regression, broken and cured side by side.

    Exits 0 when the broken arm shows the case's fault and the cured arm does not.
    """
    from lab.analysis.judge.verdicts import FORMAT
    from lab.cli.collect import collect
    from lab.plugin.outcomes import SuiteRun
    from lab.report import terminal

    if case == "all":
        raise InputError("name one case. `tcplab reproduce` lists them.")
    request = Request(
        command="reproduce",
        case=case,
        candidate=target,
        brief=brief,
        seed=seed,
        backend=backend,
        inventory=inventory,
        use_cache=not no_cache,
        jobs=jobs,
        watchdog_s=watchdog,
        results=results,
    )
    collector = collect(request, paths, call=case is not None)
    if collector.error:
        raise collector.error
    if case is None and as_json:
        listed = [{"name": name, "description": about} for name, about in collector.cases.items()]
        return options.print_json({"format": FORMAT, "cases": listed})
    if case is None:
        return terminal.show(terminal.cases(collector.cases))
    suite = SuiteRun(request, collector)
    suite.run()
    for verdict in suite.reproductions.values():
        if as_json:
            options.print_json(verdict)
        terminal.show(terminal.reproduction(verdict), stderr=as_json)
    raise typer.Exit(suite.exit_code)


def replay(
    run: Annotated[Path, typer.Argument(help="A run's folder.")],
    jobs: options.Jobs = None,
    watchdog: options.Watchdog = DEFAULT_WATCHDOG_S,
    results: Annotated[
        Path, typer.Option(metavar="DIR", help="Where to look for a run named alone.")
    ] = DEFAULT_RESULTS,
    as_json: options.Json = False,
) -> None:
    """Run a stored run again. Exits 0 if every trial came out the same, and 1 if not."""
    from lab.report import terminal
    from lab.report.progress import progress_bar
    from lab.results.folder import find_run
    from lab.run.replay import replay

    with progress_bar(sys.stderr) as progress:
        outcome = replay(find_run(run, results), jobs=jobs, watchdog_s=watchdog, listener=progress)
    if as_json:
        options.print_json(outcome)
    terminal.show(terminal.replay(outcome), stderr=as_json)
    raise typer.Exit(0 if outcome.same else 1)
