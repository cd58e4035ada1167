"""torchvision's detectors under autocast, and its transforms on the device."""

import torch
from cases import assert_agrees, case, device, each, main
from torch import nn
from torchvision import ops, tv_tensors
from torchvision.models import detection
from torchvision.models.detection.anchor_utils import AnchorGenerator, DefaultBoxGenerator
from torchvision.transforms import v2


def backbone():
    layers = nn.Sequential(nn.Conv2d(3, 32, 8, stride=8), nn.GroupNorm(4, 32), nn.ReLU())
    layers.out_channels = 32
    return layers


def anchors(ratios=(0.5, 1.0)):
    return AnchorGenerator(((16,),), (ratios,))


SIZES = {"num_classes": 3, "min_size": 32, "max_size": 32}


def rcnn(kind, **options):
    """It samples all anchors and proposals, so its losses do not depend on the device's generator."""
    pool = ops.MultiScaleRoIAlign(["0"], 2, 2)
    options |= {"rpn_post_nms_top_n_train": 4, "rpn_post_nms_top_n_test": 4, "box_detections_per_img": 4}
    return kind(backbone(), rpn_anchor_generator=anchors(), box_roi_pool=pool, **SIZES, **options)


def ssd():
    layers = backbone()
    layers.out_channels = [32]
    return detection.ssd.SSD(layers, DefaultBoxGenerator([[2]], scales=[0.3, 0.6]), (32, 32), 3)


DETECTORS = {
    "faster_rcnn": lambda: rcnn(detection.FasterRCNN),
    "mask_rcnn": lambda: rcnn(detection.MaskRCNN, mask_roi_pool=ops.MultiScaleRoIAlign(["0"], 2, 2)),
    "keypoint_rcnn": lambda: rcnn(
        detection.KeypointRCNN, num_keypoints=2, keypoint_roi_pool=ops.MultiScaleRoIAlign(["0"], 2, 2)
    ),
    "retinanet": lambda: detection.RetinaNet(backbone(), anchor_generator=anchors(), score_thresh=0.0, **SIZES),
    "ssd": ssd,
    "fcos": lambda: detection.FCOS(backbone(), anchor_generator=anchors((1.0,)), score_thresh=0.0, **SIZES),
}


def scene(where):
    boxes, masks = torch.tensor([[2.0, 3, 18, 20], [12, 10, 30, 28]]), torch.rand(2, 32, 32).round().byte()
    target = {"boxes": boxes, "labels": torch.tensor([1, 2]), "masks": masks}
    target["keypoints"] = torch.tensor([[13.0, 12, 1], [16, 18, 1]]).repeat(2, 1, 1)
    return [torch.rand(3, 32, 32).to(where)], [{name: value.to(where) for name, value in target.items()}]


@each(**DETECTORS)
def detector(make):
    def program(where):
        model, (images, targets) = make().to(where), scene(where)
        losses = model(images, targets)
        sum(losses.values()).backward()
        with torch.no_grad():
            found = model.eval()(images)[0]
        return losses, [p.grad for p in model.parameters()], found["scores"][:3], found["boxes"][0]

    assert_agrees(program, atol=2e-3)


@each(**DETECTORS)
def detector_under_autocast(make):
    def program(where):
        model, (images, targets) = make().to(where), scene(where)
        optimizer, scaler = torch.optim.SGD(model.parameters(), 1e-3), torch.amp.GradScaler(where, init_scale=16)
        with torch.autocast(where, torch.float16, enabled=where != "cpu"):
            loss = sum(model(images, targets).values())
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        with torch.no_grad(), torch.autocast(where, torch.bfloat16, enabled=where != "cpu"):
            found = model.eval()(images)[0]
        assert all(value.isfinite().all() for value in found.values())
        return loss, model.backbone.state_dict(), found["scores"][0].float()

    assert_agrees(program, rtol=0.03, atol=0.01)


@each(
    mask_rcnn=lambda **options: detection.maskrcnn_resnet50_fpn(
        min_size=64, max_size=64, rpn_post_nms_top_n_train=4, rpn_post_nms_top_n_test=4, **options
    ),
    ssdlite=detection.ssdlite320_mobilenet_v3_large,
)
def stock_detector_in_bfloat16(make):
    model, (images, targets) = make(weights_backbone=None, num_classes=3).to(device()), scene(device())
    with torch.autocast(device(), torch.bfloat16):
        loss = sum(model(2 * images, 2 * targets).values())
    loss.backward()
    assert loss.isfinite() and nn.utils.clip_grad_norm_(model.parameters(), 1).isfinite()
    with torch.inference_mode(), torch.autocast(device(), torch.bfloat16):
        assert model.eval()(images)[0]["boxes"].isfinite().all()


@case
def deterministic_roi_align():
    """For CUDA's tensors, torchvision then compiles a formula of its own."""

    def program(where):
        image = torch.randn(1, 2, 8, 8).to(where).requires_grad_()
        pooled = ops.roi_align(image, [torch.tensor([[0.0, 1, 5, 6]]).to(where)], 2, sampling_ratio=2)
        return pooled, torch.autograd.grad(pooled.square().sum(), image)

    torch.use_deterministic_algorithms(True)
    try:
        assert_agrees(program)
    finally:
        torch.use_deterministic_algorithms(False)


@each(
    crop=[v2.RandomResizedCrop(12), v2.RandomHorizontalFlip(1.0), v2.Pad(2)],
    bicubic=[v2.Resize(11, v2.InterpolationMode.BICUBIC), v2.CenterCrop(8)],
    affine=[v2.RandomAffine(20, (0.1, 0.1), interpolation=v2.InterpolationMode.BILINEAR)],
    perspective=[v2.RandomPerspective(p=1.0), v2.RandomRotation(30)],
    elastic=[v2.ElasticTransform(5.0, 1.0)],
    colour=[v2.ColorJitter(0.3, 0.3, 0.3, 0.1), v2.RandomGrayscale(1.0)],
    histogram=[v2.RandomEqualize(1.0), v2.RandomAutocontrast(1.0), v2.RandomPosterize(4, 1.0), v2.RandomInvert(1.0)],
    filters=[v2.GaussianBlur(3), v2.RandomAdjustSharpness(2, 1.0), v2.RandomErasing(1.0)],
    boxes=[v2.RandomZoomOut(p=1.0), v2.RandomIoUCrop(), v2.ClampBoundingBoxes(), v2.SanitizeBoundingBoxes()],
)
def transforms(steps):
    """Images of bytes may round differently, by one level in a step."""

    def program(where):
        image = tv_tensors.Image(torch.randint(256, (3, 24, 24), dtype=torch.uint8)).to(where)
        boxes = tv_tensors.BoundingBoxes([[2.0, 3, 18, 20]], format="xyxy", canvas_size=(24, 24), device=where)
        mask = tv_tensors.Mask(torch.ones(1, 24, 24, dtype=torch.uint8), device=where)
        pipeline = v2.Compose([*steps, v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5], [1.0])])
        image, target = pipeline(image, {"boxes": boxes, "masks": mask, "labels": torch.ones(1, device=where)})
        assert isinstance(image, tv_tensors.Image) and image.is_tarry == (where != "cpu")
        return [value.as_subclass(torch.Tensor) for value in (image, *target.values())]

    assert_agrees(program, atol=3 / 255)


@case
def batch_transforms():
    def program(where):
        batch = torch.rand(4, 3, 8, 8).to(where), torch.arange(4).to(where)
        return [kind(num_classes=4)(*batch) for kind in (v2.MixUp, v2.CutMix)]

    assert_agrees(program)


if __name__ == "__main__":
    main()
