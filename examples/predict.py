"""Score jets with the model that train_top_tagger.py saved, and write the scores to Parquet in file order.

python examples/predict.py test*.parquet --model tagger.pt --output scores.parquet
python examples/predict.py test*.parquet --export tagger.pt2     # export, and score with the exported program
python examples/predict.py test*.parquet --export tagger.onnx    # needs onnx, onnxscript and onnxruntime
"""

import argparse
from collections import Counter
from itertools import islice

import torch
from treenin import TreeNiN

import loader


def export(model, like, path):
    """Write the model for batches of this shape, and return a function that runs what was written."""
    program = torch.export.export(model, (like,))
    if not path.endswith(".onnx"):
        torch.export.save(program, path)
        return torch.export.load(path).module()
    import onnxruntime

    torch.onnx.export(program, f=path, external_data=False, verbose=False)
    session = onnxruntime.InferenceSession(path)
    names = [item.name for item in session.get_inputs()]  # The field `inner` is the input "batch_inner".

    def run(batch):
        inputs = {name: getattr(batch, name.removeprefix("batch_")).numpy() for name in names}
        return torch.from_numpy(session.run(None, inputs)[0])

    return run


def shape_of(batch):
    return batch.inner_sizes, batch.leaf_sizes


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="*", help="jet files; by default those that ship with level-loader")
    parser.add_argument("--model", default="tagger.pt")
    parser.add_argument("--output", default="scores.parquet")
    parser.add_argument(
        "--export", metavar="FILE", help="ONNX if it ends in .onnx, else for torch.export.load"
    )
    arguments = parser.parse_args()

    saved = torch.load(arguments.model, map_location="cpu", weights_only=True)
    jets = loader.reopen(saved["recipe"], arguments.files or loader.sample_jets().locate(0)[0])
    model, scaler = TreeNiN(features=len(saved["scaler"]["scale"])).eval(), loader.Scaler(**saved["scaler"])
    model.load_state_dict(saved["weights"])

    options = (
        {"layout": "fixed", "device": "cpu"} if arguments.export else {"layout": "packed", "batch_size": 2048}
    )
    with loader.BatchLoader(jets, scaler=scaler, shuffle=False, **options) as batches:
        model.to(batches.device)
        exported, counts = {}, Counter()
        if arguments.export:  # A program takes one shape. Larger batches go to the model itself.
            like = min(islice(batches, 8), key=lambda batch: len(batch.inner))
            exported[shape_of(like)] = export(model, like, arguments.export)

        def score(batch):
            run = exported.get(shape_of(batch), model)
            counts[run] += 1
            return {"score": run(batch).sigmoid()}

        loader.predict(score, batches, to=arguments.output)
    if arguments.export:
        print(f"exported {arguments.export}; {counts[model]} of {counts.total()} batches did not fit it")
    print(f"wrote {len(jets):,} scores to {arguments.output}")


if __name__ == "__main__":
    main()
