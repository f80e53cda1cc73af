"""Train a small GN2-like tagger on tracks, neutral flows and jet features, with a target for each track.

python examples/train_flavour_tagger.py
python examples/train_flavour_tagger.py --predict flavour_model/old.h5     # with the saved model

It first writes the shipped jets to `old.h5` in the model's folder, in ATLAS's flavour-tagging layout: charged
particles become `tracks`, and neutral ones `flows`. These jets have no flavour and no vertices. So the jet's
class is top or QCD, and a track's `origin` comes from a rule (see `origins`), not from simulation.

Every tenth jet goes to `new.h5` instead, without its targets, and is scored at the end.
"""

import argparse
import sys
from pathlib import Path

import h5py
import numpy as np
import pyarrow.compute as pc
import saving
import torch
from numpy.lib.recfunctions import drop_fields
from torch import nn
from torch.nn.functional import cross_entropy

import loader

FLOW_CUT = pc.field("pt") > 1
COLLECTIONS = {
    # The member `valid` leaves out the unused slots by itself.
    "tracks": loader.Collection(["deta", "dphi", "qOverP", "log_pt"], keep="origin", max_length=24),
    "flows": loader.Collection(["deta", "dphi", "log_pt"], where=FLOW_CUT, max_length=16),
}


class Tagger(nn.Module):
    """A transformer over all items, each with its jet's features, and a head for jets and one for tracks."""

    def __init__(self, jets, width=32):
        super().__init__()
        sizes = {name: len(jets.feature_names + c.feature_names) for name, c in jets.collections.items()}
        self.embed = nn.ModuleDict({name: perceptron(size, width, width) for name, size in sizes.items()})
        layer = nn.TransformerEncoderLayer(width, 2, 2 * width, dropout=0, batch_first=True, norm_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2, nn.LayerNorm(width), enable_nested_tensor=False)
        self.summary = nn.Parameter(torch.zeros(1, 1, width))
        self.jet_head, self.track_head = perceptron(width, width, 2), perceptron(width, width, 3)

    def forward(self, batch):
        # The summary token comes first. It is always real, so a jet without items has something to attend to.
        tokens = [self.summary.expand(len(batch.mask), 1, -1)]
        masks = [torch.ones_like(batch.mask)[:, None]]
        for name, embed in self.embed.items():
            items = batch.collections[name]
            jet = batch.features[:, None].expand(-1, items.mask.shape[1], -1)
            tokens.append(embed(torch.cat([items.features, jet], dim=2)))
            masks.append(items.mask)
        encoded = self.encoder(torch.cat(tokens, dim=1), src_key_padding_mask=~torch.cat(masks, dim=1))
        tracks = encoded[:, 1 : 1 + batch.tracks.mask.shape[1]]
        return self.jet_head(encoded[:, 0]), self.track_head(tracks)


def perceptron(inputs, width, outputs):
    return nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, outputs))


def targets_and_scores(model, batch):
    """For the real jets, and for the real tracks."""
    by_jet, by_track = model(batch)
    origin, real = batch.tracks.columns["origin"].long(), batch.tracks.mask
    return (batch.labels[batch.mask], by_jet[batch.mask]), (origin[real], by_track[real])


def train(path, epochs, folder):
    torch.manual_seed(0)
    jets = loader.Table(path, columns=["jets/pt", "jets/eta"], label="flavour_label", collections=COLLECTIONS)
    training, validation = jets.split(0.8, 0.2)
    scaler = loader.fit_scaler(training, "zscore")  # It fits each collection too, on its real items.
    with loader.BatchLoader(training, validation, batch_size=64, scaler=scaler) as batches:
        model = Tagger(jets).to(batches.device)
        optimizer = torch.optim.Adam(model.parameters(), lr=0.004)
        for epoch in range(1, epochs + 1):
            for batch in batches:
                loss = sum(cross_entropy(scores, true) for true, scores in targets_and_scores(model, batch))
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
            with torch.no_grad():
                results = [targets_and_scores(model, batch) for batch in batches.validation]
            by_jet, by_track = (
                torch.cat([scores.argmax(dim=1) == true for true, scores in task]).float().mean()
                for task in zip(*results, strict=True)
            )
            print(f"epoch {epoch}: validation jet accuracy {by_jet:.3f}, track accuracy {by_track:.3f}")
    saving.save(folder, model, scaler, jets)


def predict(files, folder, output="ftag_scores.parquet"):
    """Each jet gets a score, and an origin for each stored track, which is null if the track was left out."""
    weights, scaler, recipe = saving.load(folder)
    # A recipe holds no code, so the cut is given again.
    jets = loader.reopen(recipe, files, collections={"flows": loader.Collection(where=FLOW_CUT)})
    model = Tagger(jets).eval()
    model.load_state_dict(weights)

    def outputs(batch):
        by_jet, by_track = model(batch)
        return {"score": by_jet.softmax(dim=1)[:, 1], "tracks.predicted_origin": by_track.argmax(dim=2)}

    with loader.BatchLoader(jets, scaler=scaler) as batches:
        model.to(batches.device)
        loader.predict(outputs, batches, to=output)
    print(f"wrote the scores of {len(jets):,} jets and their tracks to {output}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--model", type=Path, default="flavour_model", help="the folder to save the model in")
    parser.add_argument("--predict", nargs="+", help="files to write ftag_scores.parquet for")
    arguments = parser.parse_args()
    if arguments.predict:
        predict(arguments.predict, arguments.model)
        return
    folder = arguments.model
    folder.mkdir(parents=True, exist_ok=True)
    write_jets(folder / "old.h5", folder / "new.h5")
    train(folder / "old.h5", arguments.epochs, folder)
    saving.predict_in_new_process(__file__, folder, [folder / "new.h5"])


def write_jets(path, new_path):
    """Compound datasets `jets` (n,), `tracks` (n, 40) and `flows` (n, 50), in LZF chunks of 100 jets."""
    source, _ = loader.sample_jets().locate(0)
    batch = loader.Particles(source, features=["charge"]).batch()  # Hardest first.
    real, charge, points = batch.particle_mask.numpy(), batch.features[..., 0].numpy(), batch.points.numpy()
    momenta = batch.vectors[..., :3].numpy()
    pt, p = np.linalg.norm(momenta[..., :2], axis=2), np.linalg.norm(momenta, axis=2)
    shared = {"deta": points[..., 0], "dphi": points[..., 1], "pt": pt, "log_pt": np.log(pt.clip(1e-6))}
    of_tracks = {"qOverP": charge / p.clip(1e-6), "origin": origins(points, real)}

    px, py, pz = momenta.sum(axis=1).T
    jet_pt = np.hypot(px, py)
    jets = {"pt": jet_pt, "eta": np.arcsinh(pz / jet_pt), "flavour_label": batch.labels.int().numpy()}
    datasets = {
        "jets": np.rec.fromarrays(list(jets.values()), names=list(jets)),
        "tracks": slotted(shared | of_tracks, real & (charge != 0), 40),
        "flows": slotted(shared, real & (charge == 0), 50),
    }
    is_new = np.arange(len(real)) % 10 == 0
    with h5py.File(path, "w") as file, h5py.File(new_path, "w") as new_file:
        for name, data in datasets.items():
            storage = {"chunks": (100, *data.shape[1:]), "compression": "lzf"}
            file.create_dataset(name, data=data[~is_new], **storage)
            new_file.create_dataset(
                name, data=drop_fields(data[is_new], ["flavour_label", "origin"]), **storage
            )


def origins(points, real, radius=0.15):
    """0 near the jet's hardest particle, 1 near the hardest of the remaining ones, and 2 for all others."""
    origin = np.full(real.shape, 2, np.int8)
    for prong in (0, 1):
        free = real & (origin == 2)
        seed = points[np.arange(len(points)), free.argmax(axis=1)]
        origin[free & (np.linalg.norm(points - seed[:, None], axis=2) < radius)] = prong
    return origin


def slotted(members, chosen, slots):
    """The chosen particles in the first slots. Unused slots have NaN or -1, and are not `valid`."""
    order = np.argsort(~chosen, axis=1, kind="stable")[:, :slots]
    valid = np.take_along_axis(chosen, order, axis=1)
    arrays = [
        np.where(valid, np.take_along_axis(values, order, axis=1), np.nan if values.dtype.kind == "f" else -1)
        for values in members.values()
    ]
    return np.rec.fromarrays([*arrays, valid], names=[*members, "valid"])


if __name__ == "__main__":
    try:
        main()
    except loader.DataError as error:
        sys.exit(f"error: {error}")
