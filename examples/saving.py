"""The three things that scoring new files takes: the model's weights, the scaler and the dataset's recipe."""

import json
import subprocess
import sys

import torch

import loader


def save(folder, model, scaler, dataset):
    folder.mkdir(parents=True, exist_ok=True)
    torch.save(model.state_dict(), folder / "weights.pt")
    (folder / "recipe.json").write_text(json.dumps(dataset.recipe))
    if scaler is not None:
        scaler.save(folder / "scaler.json")
    else:  # A table of categories alone has none.
        (folder / "scaler.json").unlink(missing_ok=True)


def load(folder):
    """The weights, the scaler and the recipe."""
    weights = torch.load(folder / "weights.pt", map_location="cpu", weights_only=True)
    scaler = loader.Scaler.load(folder / "scaler.json") if (folder / "scaler.json").exists() else None
    return weights, scaler, json.loads((folder / "recipe.json").read_text())


def predict_in_new_process(script, folder, files):
    """Run the script with --predict in a new process, which shows that the saved files are enough."""
    sys.stdout.flush()
    if status := subprocess.call([sys.executable, script, "--model", folder, "--predict", *files]):
        sys.exit(status)
