"""The models of the HAP paper. As a script, it writes the benchmarks' graphs: paper.py FOLDER NAME..."""

import math
import sys
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

import motley

VGG19 = [64, 64, 0, 128, 128, 0, 256, 256, 256, 256, 0, 512, 512, 512, 512, 0, 512, 512, 512, 512, 0]


class VGG(nn.Module):
    """A 0 among the channels is a pooling layer."""

    def __init__(self, channels=VGG19, side=7, width=4096, dropout=0.5):
        super().__init__()
        layers, last = [], 3
        for made in channels:
            layers += [nn.Conv2d(last, made, 3, padding=1), nn.ReLU(inplace=True)] if made else [nn.MaxPool2d(2)]
            last = made or last
        self.features = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(side), nn.Flatten())
        self.classifier = nn.Sequential(
            *(nn.Linear(last * side * side, width), nn.ReLU(inplace=True), nn.Dropout(dropout)),
            *(nn.Linear(width, width), nn.ReLU(inplace=True), nn.Dropout(dropout)),
            nn.Linear(width, 10),
        )

    def forward(self, images):
        return self.classifier(self.features(images))


class Experts(nn.Module):
    """Top-2 routing with a capacity for each sample, as in GShard."""

    def __init__(self, width, hidden, experts):
        super().__init__()
        self.gate = nn.Linear(width, experts, bias=False)
        self.up = nn.Parameter(torch.randn(experts, width, hidden) / width**0.5)
        self.down = nn.Parameter(torch.randn(experts, hidden, width) / hidden**0.5)

    def forward(self, x):
        experts = len(self.up)
        capacity = math.ceil(2.5 * x.shape[1] / experts)
        gates = self.gate(x).softmax(-1)
        chosen = functional.one_hot(gates.topk(2).indices, experts).sum(2)
        place = chosen.cumsum(1) * chosen
        dispatch = (place.unsqueeze(-1) == torch.arange(1, capacity + 1, device=x.device)).to(x.dtype)
        hidden = torch.einsum("edh,becd->bech", self.up, torch.einsum("bsd,bsec->becd", x, dispatch))
        out = torch.einsum("ehd,bech->becd", self.down, functional.gelu(hidden))
        return torch.einsum("becd,bsec->bsd", out, dispatch * gates.unsqueeze(-1))


class Block(nn.Module):
    def __init__(self, width, heads, experts, dropout):
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))
        self.first_norm, self.second_norm, self.dropout = nn.LayerNorm(width), nn.LayerNorm(width), nn.Dropout(dropout)
        if experts:
            self.mlp = Experts(width, 4 * width, experts)
        else:
            self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x):
        q, k, v = (f(x).unflatten(-1, (self.heads, -1)).transpose(1, 2) for f in (self.query, self.key, self.value))
        attended = functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        x = self.first_norm(x + self.dropout(self.out(attended)))
        return self.second_norm(x + self.dropout(self.mlp(x)))


def encoder(layers=12, width=768, heads=12, experts=0, dropout=0.1):
    return nn.Sequential(*(Block(width, heads, experts * (layer % 2), dropout) for layer in range(layers)))


class ViT(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches, self.layers, self.head = nn.Conv2d(3, 768, 4, stride=4), encoder(), nn.Linear(768, 10)
        self.token, self.positions = nn.Parameter(torch.zeros(1, 1, 768)), nn.Parameter(torch.zeros(1, 65, 768))

    def forward(self, images):
        x = torch.cat([self.token.expand(len(images), -1, -1), self.patches(images).flatten(2).transpose(1, 2)], 1)
        return self.head(self.layers(x + self.positions)[:, 0])


class BERT(nn.Module):
    def __init__(self, words=30522, length=128, width=768, **shape):
        super().__init__()
        self.words, self.positions = nn.Embedding(words, width), nn.Parameter(torch.zeros(length, width))
        self.layers, self.head = encoder(width=width, **shape), nn.Linear(width, words)
        self.head.weight = self.words.weight

    def forward(self, ids):
        return self.head(self.layers(self.words(ids) + self.positions))


def class_loss(model, batch):
    return functional.cross_entropy(model(batch[0]).flatten(0, -2), batch[1].flatten())


def images(samples):
    return torch.empty(samples, 3, 32, 32), torch.empty(samples, dtype=torch.long)


def text(samples, length=128):
    return (torch.empty(samples, length, dtype=torch.long),) * 2


def llama(layers, width):
    import transformers

    shape = {"hidden_size": width, "intermediate_size": width * 7 // 2, "num_attention_heads": width // 128}
    config = transformers.LlamaConfig(num_hidden_layers=layers, num_key_value_heads=8, use_cache=False, **shape)
    return transformers.LlamaForCausalLM(config), lambda model, batch: model(batch[0], labels=batch[1]).loss


DEVICES = 64
GRAPHS = {
    "vgg19": lambda: (VGG(), class_loss, images(32 * DEVICES)),
    "vit": lambda: (ViT(), class_loss, images(32 * DEVICES)),
    "bert": lambda: (BERT(), class_loss, text(32 * DEVICES)),
    "bert-moe": lambda: (BERT(experts=2 * DEVICES), class_loss, text(32 * DEVICES)),
    "llama-24": lambda: (*llama(24, 1024), text(2 * DEVICES, 512)),
    "llama-80": lambda: (*llama(80, 1024), text(DEVICES, 256)),
    # This one fits only once most of its weights are split.
    "llama-80-tight": lambda: (*llama(80, 2048), text(DEVICES, 32)),
}


def export(name, path):
    with torch.device("meta"):
        parts = GRAPHS[name]()
    motley.export_graph(*parts, path)


if __name__ == "__main__":
    for name in sys.argv[2:]:
        export(name, Path(sys.argv[1], f"{name}.json"))
