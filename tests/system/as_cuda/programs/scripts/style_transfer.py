"""Neural style transfer: optimises an image, with features taken by hooks, and then draws a saliency map."""

import copy

import torch
import torch.nn.functional as F
from torch import nn

device = "cuda:0" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
cnn = nn.Sequential(nn.ReflectionPad2d(1), nn.Conv2d(3, 4, 3), nn.InstanceNorm2d(4), nn.ReLU(), nn.MaxPool2d(2))
cnn = copy.deepcopy(cnn.to(device).eval()).requires_grad_(False)
features = {}
cnn[1].register_forward_hook(lambda module, inputs, output: features.update(style=output))
content, style = (
    torch.randint(256, (8, 8, 3), dtype=torch.uint8).to(device).permute(2, 0, 1)[None] / 255 for _ in "cs"
)


def describe(image):
    deep = cnn(image)
    shallow = features["style"].flatten(2)
    return deep, shallow.bmm(shallow.transpose(1, 2)).div(shallow.numel())


wanted = describe(content)[0], describe(style)[1]
image = content.clone().requires_grad_(True)
optimizer = torch.optim.SGD([image], lr=0.5, momentum=0.9, nesterov=True)
for _ in range(3):
    optimizer.zero_grad()
    deep, gram = describe(image)
    roughness = (image[..., 1:] - image[..., :-1]).abs().mean()
    (F.mse_loss(deep, wanted[0]) + 100 * F.mse_loss(gram, wanted[1]) + roughness).backward()
    optimizer.step()
    with torch.no_grad():
        image.clamp_(0, 1)

gradients = []
cnn[1].register_full_backward_hook(lambda module, inputs, outputs: gradients.append(outputs[0].cpu()))
cnn(image).square().sum().backward()
result = [image.detach().cpu(), F.interpolate(gradients[0].abs(), size=4, mode="bilinear")]
