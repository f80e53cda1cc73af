import json
import sys
from pathlib import Path

import lightning
import pytest
import torch
import train_lightning
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.tuner import Tuner

import loader
from tests.fakes import flat, numbers
from tests.launching import torchrun

pytestmark = [
    pytest.mark.slow,
    # Lightning's remarks on things that these tests do on purpose.
    pytest.mark.filterwarnings(
        "ignore:Be aware that when using `ckpt_path`",
        "ignore:You defined a `validation_step` but have no",
        "ignore:You requested to overfit",
        "ignore:Checkpoint directory .* exists",
        "ignore:Trying to infer the `batch_size`",
        "ignore:GPU available but not used",
    ),
]
STEPS = 5
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}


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
    trainer = lightning.Trainer(
        max_epochs=3,
        accelerator="cpu",
        callbacks=checkpoints,
        enable_checkpointing=bool(checkpoints),
        **QUIET,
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


class Evaluator(Recorder):
    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        self.validated += batch.ids.tolist()
        return batch

    test_step = predict_step = validation_step


@pytest.mark.parametrize("method", ["validate", "test", "predict"])
def test_every_entry_point_takes_loaders_and_validation_batches(method):
    model, trainer = Evaluator(), lightning.Trainer(accelerator="cpu", **QUIET)
    ordered = loader.BatchLoader(numbers(10), numbers(3), batch_size=4, shuffle=False)
    for _ in range(2):
        result = getattr(trainer, method)(model, [ordered, ordered.validation])
    assert model.validated == [*range(10), *range(3)] * 2
    if method == "predict":
        assert [flat(batches) for batches in result] == [list(range(10)), list(range(3))]


@pytest.mark.parametrize("options", [{}, {"overfit_batches": 5}, {"reload_dataloaders_every_n_epochs": 1}])
def test_a_fit_validates_on_several_loaders(options):
    model, batches = Evaluator(), make_loader()
    options = {"max_epochs": 2, "num_sanity_val_steps": 0, "enable_checkpointing": False, **options}
    other = loader.BatchLoader(numbers(10), batch_size=4)
    lightning.Trainer(accelerator="cpu", **options, **QUIET).fit(model, batches, [batches.validation, other])
    assert sorted(model.validated) == sorted([*range(6), *range(10)] * 2)


def test_the_learning_rate_finder_leaves_whole_epochs(tmp_path):
    model, batches = Recorder(), make_loader()
    options = {"max_epochs": 2, "enable_checkpointing": False, "default_root_dir": tmp_path}
    trainer = lightning.Trainer(accelerator="cpu", **options, **QUIET)
    Tuner(trainer).lr_find(model, batches, num_training=7, update_attr=False)
    model.trained = []
    trainer.fit(model, batches)
    assert sorted(number for batch in model.trained for number in batch) == sorted([*range(18)] * 2)


def test_a_position_that_lightning_discards_after_max_steps_is_warned_of(tmp_path):
    options = {"accelerator": "cpu", "enable_checkpointing": False, **QUIET}
    trainer = lightning.Trainer(max_steps=2, **options)
    trainer.fit(Recorder(), make_loader())
    trainer.save_checkpoint(tmp_path / "end.ckpt")
    with pytest.warns(UserWarning, match="set_epoch.*discards"):
        lightning.Trainer(max_steps=4, **options).fit(
            Recorder(), make_loader(), ckpt_path=tmp_path / "end.ckpt"
        )


class Scheduled(Recorder):
    def configure_optimizers(self):
        assert self.trainer.estimated_stepping_batches == 2 * STEPS
        return super().configure_optimizers()


class Data(train_lightning.Jets):
    def setup(self, stage):
        self.batches = make_loader()


def test_the_examples_data_module_keeps_the_position_under_estimated_stepping_batches(tmp_path):
    def trained(resume):
        model, saving = Scheduled(), ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, every_n_train_steps=1)
        trainer = lightning.Trainer(max_epochs=2, accelerator="cpu", callbacks=saving, **QUIET)
        trainer.fit(model, datamodule=Data(), ckpt_path=resume)
        return model.trained

    whole = trained(None)
    for step in (2, STEPS, STEPS + 2):
        assert trained(tmp_path / f"step={step}.ckpt") == whole[step:]


class Logger(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(7, 1)

    def validation_step(self, batch):
        assert self.layer(batch.inner).dtype == self.dtype
        assert batch.children.dtype == torch.int64
        assert len(batch.columns["jet_pt"]) == len(batch.ids)
        self.log("mean", batch.ids.float().mean())


@pytest.mark.parametrize("precision", ["32-true", "bf16-true", "64-true"])
def test_lightning_finds_a_batchs_size_and_changes_its_precision(precision):
    jets = loader.sample_jets(features="lund", keep="jet_pt").head(21)
    trainer = lightning.Trainer(accelerator="cpu", precision=precision, **QUIET)
    with loader.BatchLoader(jets, jets, batch_size=16, layout="packed") as batches:
        (logged,) = trainer.validate(Logger(), batches.validation, verbose=False)
    assert logged["mean"] == pytest.approx(jets.ids.mean())


class RankRecorder(Recorder):
    def setup(self, stage):
        self.batches = make_loader()

    def train_dataloader(self):
        return self.batches

    def val_dataloader(self):
        return self.batches.validation


def fit_on_ranks(folder):
    """What each process runs: a fit, and the same fit resumed in the middle of an epoch."""
    seen = []
    for resume in (None, f"{folder}/step=4.ckpt"):
        checkpoints = ModelCheckpoint(folder, "{step}", save_top_k=-1, every_n_train_steps=4)
        options = {"accelerator": "cpu", "devices": 2, "strategy": "ddp", "callbacks": [checkpoints]}
        model = RankRecorder()
        lightning.Trainer(max_epochs=3, **options, **QUIET).fit(model, ckpt_path=resume)
        seen.append({"trained": model.trained, "validated": model.validated})
        seen[-1]["weights"] = model.layer.weight.tolist()
    Path(folder, f"rank{model.global_rank}.json").write_text(json.dumps(seen))


def test_two_processes_share_out_each_epoch_and_resume(tmp_path):
    torchrun(2, "tests.test_lightning", tmp_path)
    ranks = [json.loads((tmp_path / f"rank{rank}.json").read_text()) for rank in range(2)]
    for epoch in range(3):
        batches = [batch for whole, _ in ranks for batch in whole["trained"][3 * epoch : 3 * epoch + 3]]
        assert sorted(number for batch in batches for number in batch) == list(range(18))
    assert sorted(ranks[0][0]["validated"] + ranks[1][0]["validated"]) == sorted([*range(6)] * 4)
    for whole, resumed in ranks:
        assert resumed["trained"] == whole["trained"][4:]
        assert resumed["weights"] == whole["weights"] == ranks[0][0]["weights"]


if __name__ == "__main__":
    fit_on_ranks(sys.argv[1])
