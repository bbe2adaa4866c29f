"""PyTorch modules to export: workbench prepare data/examples/torch_models.py:resnet18"""

import itertools

import torch
from torch import nn

Example = tuple[nn.Module, dict[str, torch.Tensor]]


def resnet18() -> Example:
    import timm

    model = timm.create_model("resnet18.a1_in1k", pretrained=True)
    return model, {"image": torch.randn(1, 3, 224, 224)}


class Detector(nn.Module):
    """Shaped like YOLO: three strides, and a box with eight class scores for every cell."""

    def __init__(self) -> None:
        super().__init__()
        widths = [3, 8, 16, 24, 32, 48]
        self.stages = nn.ModuleList(
            nn.Sequential(nn.Conv2d(ins, outs, 3, 2, 1), nn.BatchNorm2d(outs), nn.SiLU())
            for ins, outs in itertools.pairwise(widths)
        )
        self.heads = nn.ModuleList(nn.Conv2d(width, 4 + 8, 1) for width in widths[3:])
        for layer in (each for each in self.modules() if isinstance(each, nn.Conv2d)):
            nn.init.kaiming_normal_(layer.weight)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        features, cells = [], []
        for stage in self.stages:
            features.append(image := stage(image))
        for head, feature, stride in zip(self.heads, features[2:], (8, 16, 32), strict=True):
            raw = head(feature).flatten(2).sigmoid()
            side = torch.arange(320 // stride, dtype=torch.float32)
            grid = torch.stack(torch.meshgrid(side, side, indexing="xy")).flatten(1)
            centres, sizes = (grid + raw[:, :2]) * stride, raw[:, 2:4] * 8 * stride
            cells.append(torch.cat([centres, sizes, raw[:, 4:]], 1))
        return torch.cat(cells, 2)


def detector() -> Example:
    torch.manual_seed(0)  # Untrained: it has a detector's cost, and its boxes mean nothing.
    return Detector(), {"image": torch.rand(1, 3, 320, 320)}
