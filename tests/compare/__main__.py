"""Compare the working tree with earlier releases. The exit status is 1 if a difference is unexplained."""

import argparse
import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.compare.programs import FAMILIES, PUBLIC_FAMILIES, programs_of
from tests.compare.releases import RELEASES, Cache
from tests.compare.report import Report
from tests.compare.running import ROOT, Job, run_jobs


def parse(argv):
    parser = argparse.ArgumentParser(prog="python -m tests.compare", description=__doc__)
    parser.add_argument("--release", nargs="+", choices=RELEASES, default=list(RELEASES), help="default: all")
    parser.add_argument("--family", nargs="+", choices=FAMILIES, default=list(FAMILIES), help="default: all")
    parser.add_argument("--rounds", type=int, default=1, help="a round has a program for each source")
    parser.add_argument("--count", type=int, help="programs of each family, in place of whole rounds")
    parser.add_argument("--seed", type=int, help="run only this program of each family, and show its steps")
    parser.add_argument("--verbose", action="store_true", help="list every difference, warning and refusal")
    parser.add_argument("--processes", type=int, default=min(os.cpu_count(), 4), help="default: the cores")
    parser.add_argument(
        "--cache", type=Path, default=ROOT / "build" / "compare", help="worktrees may share one"
    )
    parser.add_argument("--data", type=Path, help="the public files; default: ../shared/data")
    return parser.parse_args(argv)


def public_folder():
    """The reference data beside this checkout or, for a worktree, beside the main one."""
    git = subprocess.run(["git", "rev-parse", "--git-common-dir"], cwd=ROOT, capture_output=True, text=True)
    checkouts = [ROOT, (ROOT / git.stdout.strip()).resolve().parent]
    return next(filter(Path.is_dir, (checkout.parent / "shared" / "data" for checkout in checkouts)), None)


def choose_programs(arguments, cache):
    families = arguments.family
    if not cache.public:
        print(f"There is no ../shared/data, so these families are skipped: {', '.join(PUBLIC_FAMILIES)}.")
        families = [family for family in families if family not in PUBLIC_FAMILIES]
    return [
        program
        for family in families
        for program in programs_of(family, cache.inputs, arguments.count, arguments.seed, arguments.rounds)
    ]


def run_releases(arguments, cache):
    """The programs, and by release their finished jobs."""
    trees = {release: cache.tree(release) for release in arguments.release}
    cache.write_inputs()
    programs = choose_programs(arguments, cache)
    jobs = {release: [cache.job(release, program) for program in programs] for release in trees}
    for release, tree in trees.items():
        for job in jobs[release]:  # A crash may have been the machine's doing, so it is not kept.
            if job.outcome.exists() and job.runs()["steps"].crash:
                job.outcome.unlink()
                shutil.rmtree(job.folder, ignore_errors=True)
        if missing := sum(not job.outcome.exists() for job in jobs[release]):
            print(f"Running {missing} programs on {release}. The results are kept.", flush=True)
            run_jobs(jobs[release], tree, cache.inputs, arguments.processes)
    return programs, jobs


def main(argv=None):
    arguments, start = parse(argv), time.monotonic()
    public = arguments.data or public_folder()
    cache = Cache(arguments.cache.resolve(), public.resolve() if public and public.is_dir() else None)
    cache.folder.mkdir(parents=True, exist_ok=True)
    with open(cache.folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        programs, old_jobs = run_releases(arguments, cache)

    print(f"Running {len(programs)} programs on {ROOT}.", flush=True)
    report = Report(arguments.verbose, show_steps=arguments.seed is not None)
    with tempfile.TemporaryDirectory(dir=cache.folder) as scratch:
        jobs = [
            Job(
                program,
                Path(scratch, str(number)),
                {name: old[number].folder for name, old in old_jobs.items()},
            )
            for number, program in enumerate(programs)
        ]
        run_jobs(jobs, ROOT, cache.inputs, arguments.processes)
        for number, job in enumerate(jobs):
            report.add(job.program, {name: old[number].runs() for name, old in old_jobs.items()}, job.runs())
    report.show()
    print(f"It took {time.monotonic() - start:.0f} s.")
    return int(report.failed())


if __name__ == "__main__":
    sys.exit(main())
