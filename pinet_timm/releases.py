"""The release models: each backbone on each data set. Free of torch, because the command lists them."""

from dataclasses import dataclass

# The PINet paper's eight, and DINOv2.
BACKBONES = (
    "vgg16.tv_in1k",
    "vgg19.tv_in1k",
    "resnet34.tv_in1k",
    "resnet152.tv_in1k",
    "densenet121.tv_in1k",
    "densenet161.tv_in1k",
    "vit_tiny_patch16_224.augreg_in21k_ft_in1k",
    "vit_small_patch16_224.augreg_in21k_ft_in1k",
    "vit_small_patch14_dinov2.lvd142m",
    "vit_base_patch14_dinov2.lvd142m",
)


@dataclass(frozen=True)
class Benchmark:
    title: str
    classes: int
    credit: str


BENCHMARKS = {
    "cub": Benchmark("CUB-200-2011", 200, "Wah, Branson, Welinder, Perona and Belongie, 2011; for research use"),
    "cars": Benchmark("Stanford Cars", 196, "Krause, Stark, Deng and Fei-Fei, 2013; for research use"),
}
