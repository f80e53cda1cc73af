"""Score jets with the model that train_top_tagger.py saved, and write the scores to Parquet in file order.

python examples/predict.py test*.parquet --model tagger.pt --output scores.parquet
python examples/predict.py test*.parquet --export tagger.pt2     # export, and score with the exported program
python examples/predict.py test*.parquet --export tagger.onnx    # needs onnx, onnxscript and onnxruntime
"""

import argparse

import pyarrow as pa
import pyarrow.parquet as pq
import torch
from tqdm import tqdm
from treenin import TreeNiN

import loader

EXPORTED_ROWS = 128


def export(model, like, path):
    """Write the model for batches of this shape, and return a function that runs what was written."""
    program = torch.export.export(model.eval(), (like,))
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


def scored(model, jets, scaler):
    with loader.BatchLoader(jets, batch_size=2048, layout="packed", scaler=scaler, shuffle=False) as batches:
        model.to(batches.device)
        for batch in tqdm(batches, unit=" batches"):
            yield batch, model(batch)


def scored_after_export(model, jets, scaler, path):
    """An exported model takes one shape. This is the largest that a sample of the jets needs."""
    (sample,) = jets.split(min(1, 4096 / len(jets)))
    with loader.BatchLoader(
        sample, batch_size=EXPORTED_ROWS, layout="fixed", scaler=scaler, device="cpu"
    ) as batches:
        like = max(batches, key=lambda batch: (len(batch.inner_sizes), len(batch.inner)))
    exported, ids, misfits = export(model, like, path), jets.ids, 0
    for start in tqdm(range(0, len(ids), EXPORTED_ROWS), unit=" batches"):
        some = jets.select(ids[start : start + EXPORTED_ROWS])
        try:
            batch, run = some.batch(scaler=scaler, like=like), exported
        except loader.DataError:  # Too deep or too wide. Damaged jets raise again here.
            batch, run = some.batch("packed", scaler), model
            misfits += len(some)
        yield batch, run(batch)
    print(
        f"exported {path}; {misfits:,} jets were in batches that did not fit it, and went to the eager model"
    )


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
    options, scaler = saved["options"], loader.Scaler(**saved["scaler"])
    jets = loader.Jets(arguments.files, **options) if arguments.files else loader.sample_jets(**options)
    model = TreeNiN(features=len(scaler.scale))
    model.load_state_dict(saved["weights"])

    schema = pa.schema({"id": pa.int64(), "file": pa.string(), "row": pa.int64(), "score": pa.float32()})
    results = (
        scored_after_export(model, jets, scaler, arguments.export)
        if arguments.export
        else scored(model, jets, scaler)
    )
    with pq.ParquetWriter(arguments.output, schema) as writer, torch.no_grad():
        for batch, logits in results:
            # Batches come in file order, but a jet of one particle moves to the end of its own.
            ids, order = batch.ids[batch.mask].cpu().sort()
            scores = logits.sigmoid()[batch.mask].cpu()[order]
            files, rows = zip(*jets.locate(ids), strict=True)
            writer.write_table(pa.table([ids.numpy(), files, rows, scores.numpy()], schema=schema))
    print(f"wrote {len(jets):,} scores to {arguments.output}")


if __name__ == "__main__":
    main()
