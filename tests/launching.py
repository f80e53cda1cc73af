"""Starting ranks under torchrun, on loopback."""

import re

from tests.fakes import ROOT, run_python


def torchrun(ranks, module, *arguments, gpus=""):
    place = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = ["-m", "torch.distributed.run", *place, f"--nproc-per-node={ranks}", "-m", module, *arguments]
    return run_python(*command, env={"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": gpus})


def example_on_two_ranks(*options, standin=False, gpus=""):
    """The loss, accuracy and count of jets after an epoch of train_distributed.py, and its output."""
    script = (
        ["tests.standin", ROOT / "examples" / "train_distributed.py"] if standin else ["train_distributed"]
    )
    printed = torchrun(2, *script, "--epochs", 1, *options, gpus=gpus)
    return *map(float, re.search(r"loss (\S+), accuracy (\S+), (\d+) jets", printed).groups()), printed
