"""Score jets with the model that train_top_tagger.py saved, and write the scores to Parquet in file order.

python examples/predict.py test*.parquet --model tagger.pt --output scores.parquet
"""

import argparse

import pyarrow as pa
import pyarrow.parquet as pq
import torch
from tqdm import tqdm
from treenin import TreeNiN

import loader


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="*", help="jet files; by default those that ship with level-loader")
    parser.add_argument("--model", default="tagger.pt")
    parser.add_argument("--output", default="scores.parquet")
    arguments = parser.parse_args()

    saved = torch.load(arguments.model, map_location="cpu", weights_only=True)
    options, scaler = saved["options"], loader.Scaler(**saved["scaler"])
    jets = loader.Jets(arguments.files, **options) if arguments.files else loader.sample_jets(**options)
    model = TreeNiN(features=len(scaler.scale))
    model.load_state_dict(saved["weights"])

    schema = pa.schema({"id": pa.int64(), "file": pa.string(), "row": pa.int64(), "score": pa.float32()})
    with (
        loader.BatchLoader(jets, batch_size=2048, layout="packed", scaler=scaler, shuffle=False) as batches,
        pq.ParquetWriter(arguments.output, schema) as writer,
        torch.no_grad(),
    ):
        model.to(batches.device)
        for batch in tqdm(batches, unit=" batches"):
            # Batches come in file order, but a jet of one particle moves to the end of its own.
            ids, order = batch.ids[batch.mask].cpu().sort()
            scores = model(batch).sigmoid()[batch.mask].cpu()[order]
            files, rows = zip(*jets.locate(ids), strict=True)
            writer.write_table(pa.table([ids.numpy(), files, rows, scores.numpy()], schema=schema))
    print(f"wrote {len(jets):,} scores to {arguments.output}")


if __name__ == "__main__":
    main()
