"""timm: its models, and the parts of its training script."""

import argparse

import tarry  # noqa: F401
import timm
import torch
from cases import assert_agrees, case, device, each, main
from timm.data import Mixup, create_loader
from timm.data.loader import PrefetchLoader
from timm.loss import SoftTargetCrossEntropy
from timm.optim import create_optimizer_v2
from timm.utils import ModelEmaV2, ModelEmaV3, NativeScaler, accuracy, init_distributed_device, random_seed
from torch import nn
from torchvision.transforms.functional import to_pil_image

SWIN = {"img_size": 32, "embed_dim": 8, "depths": (2, 1), "num_heads": (1, 2), "window_size": 4}


@each(
    resnet=("test_resnet", {}),
    convnext=("test_convnext2", {}),
    efficientnet=("test_efficientnet_gn", {}),
    nfnet=("test_nfnet", {}),
    vit=("test_vit3", {"img_size": 32}),
    swin=("swin_tiny_patch4_window7_224", SWIN),
    eva=("eva02_tiny_patch14_224", {"img_size": 32, "patch_size": 8, "depth": 1}),
    mambaout=("test_mambaout", {}),
)
def model(variant):
    name, options = variant

    def program(where):
        network = timm.create_model(name, num_classes=5, drop_path_rate=0.0, **options)
        network.to(where, memory_format=torch.channels_last)
        logits = network(torch.randn(4, 3, 32, 32).to(where, memory_format=torch.channels_last))
        logits.square().mean().backward()
        return logits, [parameter.grad for parameter in network.parameters()]

    assert_agrees(program, atol=1e-3)


@case
def training_script():
    """As timm's `train.py` does with `--amp --channels-last --model-ema --mixup 0.8 --clip-mode agc`."""

    def program(name):
        where = init_distributed_device(argparse.Namespace(device=name))
        random_seed(0)
        network = nn.Sequential(timm.layers.ConvNormAct(3, 8, 3), timm.layers.ClassifierHead(8, 4))
        network.to(where, memory_format=torch.channels_last)
        optimizer, scaler = create_optimizer_v2(network, "sgd", 0.1, 0.01), NativeScaler(where.type)
        averages = [ModelEmaV2(network, 0.5), ModelEmaV3(network, 0.5)]
        batches = [(torch.randint(256, (4, 3, 8, 8), dtype=torch.uint8), torch.arange(4)) for _ in range(3)]
        mixup = Mixup(0.8, 1.0, num_classes=4)
        for images, labels in PrefetchLoader(batches, device=where):
            images, targets = mixup(images.contiguous(memory_format=torch.channels_last), labels)
            with torch.autocast(where.type, torch.float16, enabled=name != "cpu"):
                logits = network(images)
                loss = SoftTargetCrossEntropy()(logits, targets)
            assert name == "cpu" or logits.dtype == torch.float16
            optimizer.zero_grad()
            scaler(loss, optimizer, clip_grad=0.5, clip_mode="agc", parameters=network.parameters())
            for average in averages:
                average.update(network)
        return [module.state_dict() for module in (network, *averages)], accuracy(logits, labels, (1, 4))[1]

    assert_agrees(program, atol=3e-3)


@case
def default_device():
    assert torch.ones(1, device=init_distributed_device(argparse.Namespace())).is_tarry
    assert init_distributed_device(argparse.Namespace(device="cpu")).type == "cpu"
    weight = torch.ones(1, device=device(), requires_grad=True)
    scaler = NativeScaler()
    scaler(weight.sum(), None, need_update=False)
    assert weight.grad.item() == scaler.state_dict()["scale"] > 1


@case
def loader_with_random_erasing():
    class Images(list):
        def __getitem__(self, index):
            return self.transform(super().__getitem__(index)), index

    images = Images(to_pil_image(torch.rand(3, 16, 16)) for _ in range(4))
    loader = create_loader(images, 16, 2, True, re_prob=1.0, re_mode="pixel", num_workers=1, pin_memory=True)
    for batch, labels in loader:
        assert batch.is_tarry and labels.is_tarry and batch.isfinite().all() and batch.std() > 0.1


OPTIMIZERS = (
    "adabelief adafactor adafactorbv adamp adan adopt cadamw lamb laprop lars lion lookahead_sgd madgrad "
    "mars muon nadamw novograd rmsproptf sgdp sgdw"
)


@each(**{name: name for name in OPTIMIZERS.split()})
def optimizer(name):
    def program(where):
        network = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 4)).double().to(where)
        optimizer = create_optimizer_v2(network, name, 0.01, 0.01)
        for _ in range(3):
            optimizer.zero_grad()
            loss = network(torch.randn(5, 6).double().to(where)).square().mean()
            loss.backward()
            optimizer.step()
        return network.state_dict()

    assert_agrees(program, atol=2e-3 if name == "muon" else 1e-5)  # Muon works in bfloat16.


if __name__ == "__main__":
    main()
