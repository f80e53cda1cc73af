"""Starting ranks under torchrun, on loopback."""

import re

from tests.fakes import ROOT, run_python

# Ranks that are forked from this launcher do not each spend seconds on imports.
FORKING = "import loader, torch.distributed.run; torch.distributed.run.main()"


def torchrun(ranks, module, *arguments, gpus="", fork=False):
    """With `fork`, `module` is the path of a script."""
    place = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    launcher = ["-c", FORKING, "--start-method=fork"] if fork else ["-m", "torch.distributed.run"]
    command = [
        *launcher,
        *place,
        f"--nproc-per-node={ranks}",
        "--run-path" if fork else "-m",
        module,
        *arguments,
    ]
    return run_python(*command, env={"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": gpus})


def example_on_two_ranks(*options, standin=False, gpus=""):
    """The loss, accuracy and count of jets after an epoch of train_distributed.py, and its output."""
    on_standin = ROOT / "tests" / "standin" / "__main__.py", ROOT / "examples" / "train_distributed.py"
    script = on_standin if standin else ["train_distributed"]
    printed = torchrun(2, *script, "--epochs", 1, *options, gpus=gpus, fork=standin)
    return *map(float, re.search(r"loss (\S+), accuracy (\S+), (\d+) jets", printed).groups()), printed
