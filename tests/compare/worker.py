"""Runs programs on the `loader` of one tree: `python -m tests.compare.worker TREE JOBS`."""

import ast
import faulthandler
import os
import pickle
import resource
import shutil
import sys
import warnings
from pathlib import Path

from tests.compare.differences import Array, Raised, Run

# A program's limits. The first ones also compile the kernels.
SECONDS = 300
BYTES = 8 * 2**30


def run_job(job, tree):
    """Run a program, and then its reading steps on what it wrote and on what each release wrote."""
    from tests.compare import toolkit

    shutil.rmtree(job.folder, ignore_errors=True)
    job.folder.mkdir(parents=True)
    names = {**vars(toolkit), "folder": job.folder}
    places = {job.folder: "<folder>", Path.cwd(): "<inputs>", tree / "loader": "<package>"}
    runs = {"steps": run_steps(job.program.steps, names, places)}
    for writer, folder in {"own": job.folder, **job.written}.items():
        runs[writer] = run_steps(
            job.program.reading, names | {"folder": folder}, {folder: "<folder>"} | places
        )
    return runs


def run_steps(steps, names, places):
    """Record each expression's value. An assignment that raises ends the run, as the rest depend on it."""
    from tests.compare.recording import fields_of

    def portable(value):
        if isinstance(value, Array):
            return value._replace(data=portable(value.data)) if isinstance(value.data, str) else value
        if "/" in value:
            for place, name in places.items():
                value = value.replace(str(place), name)
        return value

    run = Run()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.simplefilter("ignore", ResourceWarning)  # When it comes depends on the garbage collector.
        for number, step in enumerate(steps):
            is_expression = isinstance(ast.parse(step).body[0], ast.Expr)
            try:
                value = eval(step, names) if is_expression else exec(step, names)
            except Exception as error:
                run.results[number, step] = Raised(type(error).__name__, portable(str(error)))
                if not is_expression:
                    break
            else:
                run.results[number, step] = {path: portable(item) for path, item in fields_of(value)}
    run.warnings = {portable(f"{warning.category.__name__}: {warning.message}") for warning in caught}
    return run


def import_loader(tree):
    # An editable install would supply, from its own checkout, any module that this tree lacks.
    sys.meta_path[:] = [finder for finder in sys.meta_path if "__editable__" not in finder.__module__]
    sys.path.insert(0, str(tree))
    import loader

    if Path(loader.__file__).parent != tree / "loader":
        sys.exit(f"loader came from {loader.__file__}, and not from {tree}")


def main(tree, jobs_file):
    resource.setrlimit(resource.RLIMIT_DATA, (BYTES, resource.getrlimit(resource.RLIMIT_DATA)[1]))
    import_loader(tree)
    import tests.compare.toolkit  # noqa: F401  A failure here is no program's.

    faulthandler.enable()
    for job in pickle.loads(jobs_file.read_bytes()):
        job.started.touch()
        faulthandler.dump_traceback_later(SECONDS, exit=True)
        job.finish(run_job(job, tree))
    os._exit(0)  # Unloading torch takes a second.


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
