import lightning
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import loader
from tests.fakes import numbers

pytestmark = pytest.mark.filterwarnings("ignore")
STEPS = 5


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 1)
        self.trained, self.validated = [], []

    def training_step(self, batch):
        self.trained.append(batch.ids.tolist())
        return self.layer(batch.features).mean()

    def validation_step(self, batch):
        self.validated += batch.ids.tolist()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1e-3)


def make_loader():
    return loader.BatchLoader(numbers(18), numbers(6), batch_size=4, chunk_size=8)


def fit(checkpoints=None, resume=None, validate=True):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(
        max_epochs=3,
        accelerator="cpu",
        callbacks=checkpoints,
        enable_checkpointing=bool(checkpoints),
        **quiet,
    )
    model = Recorder()
    with make_loader() as batches:
        trainer.fit(model, batches, batches.validation if validate else None, ckpt_path=resume)
    return model


def test_a_fit_sees_the_epochs_of_a_plain_loop():
    batches, model = make_loader(), fit()
    assert model.trained == [batch.ids.tolist() for _ in range(3) for batch in batches]
    assert model.validated == list(range(6)) * 4  # With the sanity check.


@pytest.mark.parametrize("validate", [True, False])
@pytest.mark.parametrize("when", [{"every_n_train_steps": 1}, {"every_n_epochs": 1}], ids=["steps", "epochs"])
def test_a_resumed_fit_sees_the_same_batches_as_an_uninterrupted_one(tmp_path, when, validate):
    whole = fit([ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, **when)], validate=validate).trained
    for step in range(1, 2 * STEPS + 1) if "every_n_train_steps" in when else (STEPS, 2 * STEPS):
        assert fit(resume=tmp_path / f"step={step}.ckpt", validate=validate).trained == whole[step:], step
