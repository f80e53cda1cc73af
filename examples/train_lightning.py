"""Train the top tagger with Lightning. Its checkpoints hold the loader's position, even in mid-epoch.

python examples/train_lightning.py --epochs 3
python examples/train_lightning.py --epochs 6 --resume lightning_logs/version_0/checkpoints/last.ckpt
"""

import argparse

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from treenin import TreeNiN, weighted_loss

import loader


class Tagger(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = TreeNiN()

    def training_step(self, batch):
        return weighted_loss(self.model(batch), batch)

    def validation_step(self, batch):
        loss = weighted_loss(self.model(batch), batch)
        self.log("validation_loss", loss, batch_size=int(batch.mask.sum()), prog_bar=True)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.002)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--resume", help="a checkpoint to go on from")
    arguments = parser.parse_args()

    lightning.seed_everything(0)
    train, validation = loader.sample_jets(features="lund").split(0.8, 0.2)
    checkpoints = ModelCheckpoint(every_n_train_steps=10, save_last=True)
    # With several devices, make the loader in train_dataloader(), which runs once the ranks are known.
    trainer = lightning.Trainer(max_epochs=arguments.epochs, devices=1, callbacks=[checkpoints])
    with loader.BatchLoader(train, validation, layout="packed", scaler=loader.fit_scaler(train)) as batches:
        trainer.fit(Tagger(), batches, batches.validation, ckpt_path=arguments.resume)
    print(
        f"validation loss {trainer.callback_metrics['validation_loss']:.4f} after {trainer.global_step} steps"
    )


if __name__ == "__main__":
    main()
