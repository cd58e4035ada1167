"""Lightning and Fabric. With OLD_NAMES set, they are imported under their old names, and before tarry."""

import copy
import csv
import os
import pickle
import tempfile
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
import torchmetrics
from cases import case, device, each, main
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

if "OLD_NAMES" in os.environ:
    import pytorch_lightning as pl
    from lightning_fabric import Fabric
else:
    import lightning.pytorch as pl
    from lightning import Fabric

import tarry

QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}


def samples(rows=48):
    generator = torch.Generator().manual_seed(1)
    return TensorDataset(torch.randn(rows, 8, generator=generator), torch.arange(rows) % 3)


def loader():
    return DataLoader(samples(), 16)


class Classifier(pl.LightningModule):
    def __init__(self, dropout=0.0, lr=0.1):
        super().__init__()
        self.save_hyperparameters()
        torch.manual_seed(0)
        self.net = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.Tanh(), nn.Dropout(dropout), nn.Linear(16, 3))
        self.accuracy = torchmetrics.Accuracy("multiclass", num_classes=3)
        self.seen = set()

    def forward(self, x):
        logits = self.net(x)
        self.seen.add((str(logits.device), logits.dtype))
        return logits

    def training_step(self, batch):
        loss = F.cross_entropy(self(batch[0]), batch[1])
        self.log("loss", loss, on_epoch=True, prog_bar=True)
        return loss

    def validation_step(self, batch):
        logits = self(batch[0])
        self.accuracy(logits, batch[1])
        self.log_dict({"val_loss": F.cross_entropy(logits, batch[1]), "accuracy": self.accuracy})

    test_step = validation_step

    def predict_step(self, batch):
        return self(batch[0])

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), lr=self.hparams.lr, momentum=0.5)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.9)]


def trainer(**options):
    return pl.Trainer(**{"max_epochs": 2, **QUIET, **options})


def fit(module=None, **options):
    module = module or Classifier()
    trainer(**options).fit(module, loader(), loader())
    return module


def assert_agrees(program, rtol=1e-3, atol=1e-4):
    """`program` takes the accelerator's name."""
    actual = program("auto")
    assert tarry.metrics()["dot_flops"]
    torch.testing.assert_close(actual, program("cpu"), check_device=False, rtol=rtol, atol=atol)


@case
def choice_of_accelerator():
    for make in (trainer, Fabric):
        for name in {"auto", "gpu", "tarry", device()}:
            for devices in ("auto", 1, -1, "-1", [0], [3], "2,"):
                strategy = make(accelerator=name, devices=devices).strategy
                assert str(strategy.root_device) == "tarry:0" and strategy.world_size == 1
        assert make(accelerator="cpu").strategy.root_device.type == "cpu"
        for devices in (4, "4", [0, 1, 2, 3], "0,1,2,3"):
            assert make(devices=devices).strategy.num_processes == 4
        for devices, error in ((-2, ValueError), ([0, 0], ValueError), ("some", ValueError), (1.0, TypeError)):
            with pytest.raises(error):
                make(devices=devices)
        accelerator = make().accelerator
        assert type(pickle.loads(pickle.dumps(accelerator))) is type(accelerator)
        assert str(make(accelerator=accelerator).strategy.root_device) == "tarry:0"
    for name, expected in (("cpu", "cpu"), (f"{device()}:0", "tarry:0")):
        assert fit(strategy=pl.strategies.SingleDeviceStrategy(name), max_steps=1).seen == {(expected, torch.float32)}
    if device() == "cuda":
        assert str(trainer(accelerator=pl.accelerators.CUDAAccelerator()).strategy.root_device) == "tarry:0"
    elif not torch.cuda.is_available():
        with pytest.raises(Exception, match="CUDAAccelerator"):
            trainer(accelerator="cuda")


@case
def every_stage():
    def program(accelerator):
        module = Classifier()
        runner = trainer(accelerator=accelerator, gradient_clip_val=0.1, accumulate_grad_batches=2)
        runner.fit(module, loader(), loader())
        logged = dict(runner.callback_metrics)
        scores = runner.validate(module, loader(), verbose=False) + runner.test(module, loader(), verbose=False)
        return module.state_dict(), logged, scores, runner.predict(module, loader())

    assert_agrees(program)


@each(
    fp16_mixed=("16-mixed", torch.float16, 0.01),
    bf16_mixed=("bf16-mixed", torch.bfloat16, 0.03),
    fp16_true=("16-true", torch.float16, 0.01),
    bf16_true=("bf16-true", torch.bfloat16, 0.05),
    fp64_true=("64-true", torch.float64, 1e-5),
)
def precision(variant):
    name, dtype, tolerance = variant
    module = fit(precision=name, gradient_clip_val=0.3)
    assert module.seen == {("tarry:0", dtype)}
    expected = fit(accelerator="cpu", gradient_clip_val=0.3)
    torch.testing.assert_close(module.state_dict(), expected.state_dict(), check_dtype=False, rtol=0, atol=tolerance)


@each(fp32="32-true", fp16="16-mixed")
def resumption(precision):
    with tempfile.TemporaryDirectory() as directory:
        saver = pl.callbacks.ModelCheckpoint(directory, "{epoch}", save_top_k=-1)
        straight = fit(Classifier(0.5), precision=precision, enable_checkpointing=True, callbacks=[saver])
        resumed = Classifier(0.5)
        torch.manual_seed(7)
        trainer(precision=precision).fit(resumed, loader(), loader(), ckpt_path=f"{directory}/epoch=0.ckpt")
        torch.testing.assert_close(resumed.state_dict(), straight.state_dict(), rtol=1e-5, atol=1e-6)
        for location, expected in ((None, "tarry:0"), ("cpu", "cpu"), (device(), "tarry:0")):
            loaded = Classifier.load_from_checkpoint(f"{directory}/epoch=1.ckpt", map_location=location)
            assert str(loaded.device) == expected
            torch.testing.assert_close(loaded.state_dict(), straight.state_dict(), check_device=False)
        trainer(accelerator="cpu", max_epochs=3).fit(Classifier(), loader(), ckpt_path=f"{directory}/epoch=1.ckpt")


@case
def seeding():
    pl.seed_everything(3)
    with pl.utilities.seed.isolate_rng():
        inside = torch.rand(4, device=device()).tolist()
    assert torch.rand(4, device=device()).tolist() == inside
    pl.seed_everything(3)
    assert torch.rand(4, device=device()).tolist() == inside


@case
def callbacks():
    def program(accelerator):
        stop = pl.callbacks.EarlyStopping("val_loss", min_delta=10, patience=3)
        average = pl.callbacks.StochasticWeightAveraging(0.05, swa_epoch_start=1, annealing_epochs=1)
        stopped = fit(accelerator=accelerator, callbacks=[stop], max_epochs=9)
        averaged = fit(accelerator=accelerator, callbacks=[average], max_epochs=3)
        smoothed = fit(accelerator=accelerator, callbacks=[pl.callbacks.EMAWeightAveraging(decay=0.5)])
        return stop.stopped_epoch, stopped.state_dict(), averaged.state_dict(), smoothed.state_dict()

    assert_agrees(program)


@case
def default_trainer_with_monitors():
    """It has a logger, a progress bar, a summary and checkpoints."""
    with tempfile.TemporaryDirectory() as directory:
        monitors = [pl.callbacks.DeviceStatsMonitor(), pl.callbacks.LearningRateMonitor()]
        logger, module = pl.loggers.CSVLogger(directory), Classifier()
        module.example_input_array = torch.ones(2, 8)
        runner = pl.Trainer(max_epochs=1, logger=logger, callbacks=monitors, log_every_n_steps=1, deterministic=True)
        try:
            runner.fit(module, loader(), loader())
            runner.test(dataloaders=loader(), ckpt_path="best")
        finally:
            torch.use_deterministic_algorithms(False)
        rows = list(csv.DictReader(Path(logger.log_dir, "metrics.csv").read_text().splitlines()))
    assert any(float(row["DeviceStatsMonitor.on_train_batch_end/allocated_bytes.all.current"] or 0) for row in rows)
    assert sum(bool(row["loss_step"]) for row in rows) == 3


@each(simple="simple", advanced="advanced", pytorch="pytorch")
def profiler(name):
    with tempfile.TemporaryDirectory() as directory:
        kinds = {"simple": "SimpleProfiler", "advanced": "AdvancedProfiler", "pytorch": "PyTorchProfiler"}
        fit(profiler=getattr(pl.profilers, kinds[name])(directory, "report"))
        assert (f"Self {device().upper()} time total" if name == "pytorch" else "training_step") in Path(
            directory, "fit-report.txt"
        ).read_text()


@case
def manual_optimization():
    class Manual(Classifier):
        def training_step(self, batch):
            noise = torch.ones(16, 8, device=self.device).type_as(batch[0])
            for optimizer in self.optimizers():
                with self.toggled_optimizer(optimizer):
                    optimizer.zero_grad()
                    self.manual_backward(F.cross_entropy(self(batch[0] + noise), batch[1]))
                    self.clip_gradients(optimizer, 0.05, "value")
                    optimizer.step()

        def configure_optimizers(self):
            return [torch.optim.SGD(self.net[i].parameters(), lr=0.1) for i in (0, -1)]

    def program(accelerator):
        module = Manual()
        module.automatic_optimization = False
        return fit(module, accelerator=accelerator).state_dict()

    assert_agrees(program)


@case
def steady_steps_compile_nothing():
    class Counter(pl.Callback):
        def on_train_epoch_end(self, trainer, module):
            counts.append(tarry.metrics())

    counts = []
    trainer(max_epochs=5, callbacks=[Counter()]).fit(Classifier(), loader())
    assert counts[-1]["graphs_compiled"] == counts[-2]["graphs_compiled"]


@case
def compiled_module():
    module = Classifier()
    trainer().fit(torch.compile(module), loader())
    expected = Classifier()
    trainer(accelerator="cpu").fit(expected, loader())
    torch.testing.assert_close(module.state_dict(), expected.state_dict(), rtol=1e-3, atol=1e-4)


@case
def fabric_data_parallel():
    fabric, module = Fabric(devices=4, strategy="dp"), Classifier().eval()
    x = torch.randn(8, 8)
    expected = module(x)
    torch.testing.assert_close(fabric.setup(module)(fabric.to_device(x)).cpu(), expected)
    assert ("tarry:0", torch.float32) in module.seen


@case
def learning_rate_finder():
    def program(accelerator):
        module = Classifier()
        before = copy.deepcopy(module.state_dict())
        with tempfile.TemporaryDirectory() as directory:
            tuner = pl.tuner.Tuner(trainer(accelerator=accelerator, default_root_dir=directory, max_epochs=9))
            finder = tuner.lr_find(module, loader(), num_training=16)
        torch.testing.assert_close(module.state_dict(), before, check_device=False)
        return finder.results["loss"], module.hparams.lr

    assert_agrees(program)


@each(power="power", binsearch="binsearch")
def batch_size_finder(mode):
    """Needs TARRY_MEMORY_LIMIT=8MiB."""

    class Sized(Classifier):
        batch_size, validation_step = 2, pl.LightningModule.validation_step

        def train_dataloader(self):
            x, y = torch.randn(self.batch_size, 8, 256), torch.arange(self.batch_size) % 3
            return DataLoader(range(10**5), self.batch_size, collate_fn=lambda _: (x, y))

        def training_step(self, batch):
            return super().training_step((batch[0].mean(-1), batch[1]))

    module = Sized()
    with tempfile.TemporaryDirectory() as directory:
        runner = trainer(default_root_dir=directory, max_steps=3)
        size = pl.tuner.Tuner(runner).scale_batch_size(module, mode=mode, init_val=64, steps_per_trial=2)
        assert 64 <= size < 2048
        runner.fit(module)
    assert runner.global_step == 3
    expected = Classifier().state_dict()
    assert all(value.isfinite().all() and not value.equal(expected[key]) for key, value in module.state_dict().items())


@each(fp32=("32-true", torch.float32, 1e-4), fp16=("16-mixed", torch.float16, 0.01))
def fabric(variant):
    precision, dtype, tolerance = variant

    def program(accelerator):
        fabric = Fabric(accelerator=accelerator, precision=precision if accelerator == "auto" else "32-true")
        fabric.launch()
        module = Classifier()
        model, optimizer = fabric.setup(module, torch.optim.SGD(module.parameters(), lr=0.1))
        for x, y in fabric.setup_dataloaders(loader()):
            optimizer.zero_grad()
            fabric.backward(F.cross_entropy(model(x), y))
            fabric.clip_gradients(model, optimizer, max_norm=0.3)
            optimizer.step()
        assert accelerator == "cpu" or module.seen == {("tarry:0", dtype)}
        with fabric.init_module():
            other = Classifier()
        assert str(other.net[0].weight.device) == str(fabric.device)
        with tempfile.TemporaryDirectory() as directory:
            fabric.save(f"{directory}/state", {"model": model, "optimizer": optimizer})
            fabric.load(f"{directory}/state", {"model": other})
        return other.state_dict()

    assert_agrees(program, atol=tolerance)


@case
def metrics():
    def program(accelerator):
        where, task = Fabric(accelerator=accelerator).device, {"task": "multiclass", "num_classes": 3}
        x, y = (tensor.to(where) for tensor in samples().tensors)
        logits = x @ torch.eye(8, 3, device=where)
        kinds = ("F1Score", "AUROC", "AveragePrecision", "ConfusionMatrix", "CalibrationError", "MatthewsCorrCoef")
        classes = torchmetrics.MetricCollection([getattr(torchmetrics, kind)(**task) for kind in kinds]).to(where)
        kinds = ("MeanSquaredError", "R2Score", "PearsonCorrCoef", "SpearmanCorrCoef")
        numbers = torchmetrics.MetricCollection([getattr(torchmetrics, kind)() for kind in kinds]).to(where)
        for rows in (slice(24), slice(24, 48)):
            classes.update(logits[rows], y[rows])
            numbers.update(logits[rows, 0], x[rows, :2].sum(1))
        image = x.view(1, 1, 16, 24).sigmoid()
        similarity = torchmetrics.image.StructuralSimilarityIndexMeasure().to(where)(image, image.square())
        return classes.compute(), numbers.compute(), similarity

    assert_agrees(program)


if __name__ == "__main__":
    main()
