"""Train the top tagger with Lightning. Its checkpoints hold the loader's position, even in mid-epoch.

python examples/train_lightning.py --epochs 3
python examples/train_lightning.py --devices 2 --precision bf16-true
python examples/train_lightning.py --epochs 6 --resume lightning_logs/version_0/checkpoints/last.ckpt
"""

import argparse
import sys

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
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
        self.log("validation_loss", loss, batch_size=int(batch.mask.sum()), prog_bar=True, sync_dist=True)

    def on_train_epoch_end(self):
        loss = self.trainer.callback_metrics["validation_loss"]
        self.print(
            f"epoch {self.current_epoch + 1}: validation loss {loss:.4f} after {self.global_step} steps"
        )

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.002)


class Jets(lightning.LightningDataModule):
    def setup(self, stage):
        """By now the ranks and this process's GPU are known, and the sanity check has not begun."""
        train, validation = loader.sample_jets(features="lund").split(0.8, 0.2)
        options = {"layout": "packed", "device": self.trainer.strategy.root_device}
        self.batches = loader.BatchLoader(train, validation, scaler=loader.fit_scaler(train), **options)

    def train_dataloader(self):
        return self.batches

    def val_dataloader(self):
        return self.batches.validation

    # Lightning saves the loader's position by itself, but fails to load it if the model asks for
    # `trainer.estimated_stepping_batches`, as schedules do. These two keep it in any case.

    def state_dict(self):
        return self.batches.state_dict()

    def load_state_dict(self, state_dict):
        if self.trainer.state.fn == "fit":
            self.batches.load_state_dict(state_dict)

    def teardown(self, stage):
        self.batches.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--devices", type=int, default=1)
    parser.add_argument("--precision", default="32-true")
    parser.add_argument("--resume", help="a checkpoint to go on from")
    arguments = parser.parse_args()

    lightning.seed_everything(0)
    trainer = lightning.Trainer(
        max_epochs=arguments.epochs,
        devices=arguments.devices,
        precision=arguments.precision,
        callbacks=[ModelCheckpoint(every_n_train_steps=10, save_last=True)],
        logger=CSVLogger("."),
        log_every_n_steps=10,
        enable_progress_bar=sys.stdout.isatty(),
    )
    trainer.fit(Tagger(), datamodule=Jets(), ckpt_path=arguments.resume)


if __name__ == "__main__":
    main()
