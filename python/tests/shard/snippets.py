"""A use of every operator that has rules."""

import torch
import zoo
from torch import nn
from torch.nn import functional as f

aten = torch.ops.aten
ACTIVATIONS = "gelu silu mish relu6 leaky_relu elu selu celu softplus hardtanh glu hardswish hardsigmoid logsigmoid"
LOSSES = "mse_loss l1_loss smooth_l1_loss huber_loss soft_margin_loss"
LOSSES += " binary_cross_entropy binary_cross_entropy_with_logits"


def ids(x, classes):
    return (x.detach() * 100).long() % classes


def in_place(x):
    y = x.clone()
    row, turned = y[1], y.transpose(0, 1)
    turned[2:].mul_(x[:, 2:].transpose(0, 1))
    y.clamp_(-1, 1).masked_fill_(x > 1, 0.5)[0].zero_()
    y[3, 1] = x[2, 2]
    with torch.no_grad():
        y += 1
    return y + row, y.clone().unsqueeze_(0), torch.add(x.detach(), 1, out=torch.empty_like(x))


def autocast(x):
    with torch.autocast("cpu", torch.float16):
        return (x.round().float() @ x.round().float().mT).double()


# Each takes a tensor of shape [4, 6, 8].
SNIPPETS = {
    "arithmetic": lambda x: (
        x - x[0],
        2 - x,
        x / x[:, :1].exp(),
        3 / (x * x + 1),
        -x,
        x + 1,
        x.div(0.3, rounding_mode="floor"),
    ),
    "synonyms": lambda x: (
        x.clip(0),
        x.multiply(x),
        x.divide(2),
        x.subtract(x[0]),
        x.true_divide(3),
        x.detach() // 0.3,
        x.square(),
    ),
    "activations": lambda x: [each(x) for each in map(vars(f).get, ACTIVATIONS.split())] + [f.threshold(x, 0.1, 2)],
    "masks": lambda x: (torch.where((x > 0) & (x[0] < 1) | x.isinf() ^ x.isfinite(), x, 2), x.masked_fill(x[0] > 0, 1)),
    "factories": lambda x: (
        x * torch.ones_like(x) + x.new_zeros(6, 8),
        x @ torch.eye(8).double() + torch.scalar_tensor(1) + torch.linspace(0, 1, 8) + torch.arange(8),
    ),
    "reshapes": lambda x: [
        x.reshape(shape).sin() for shape in ((24, 8), (2, 2, 48), (4, 6, 2, 4), (6, 32), (3, 64), (1, -1, 1))
    ],
    "permutes": lambda x: (
        x.permute(2, 0, 1),
        x.swapaxes(0, -1),
        x[0].t(),
        x[0].T,
        x.mT,
        x.movedim(0, 2),
        x.transpose(0, 1),
    ),
    "expands": lambda x: (
        x[:, :1].expand(3, -1, 6, -1),
        x.repeat(2, 1, 2, 1),
        x.repeat_interleave(2, 1),
        x.float().detach(),
    ),
    "sums": lambda x: (
        x.sum(),
        x.sum(1),
        x.sum((0, 2), True),
        x.mean(),
        x.mean(-1),
        (x > 0).sum(0),
        x.detach().sum(0, dtype=torch.long),
    ),
    "statistics": lambda x: (
        x.var(1),
        x.std((0, 1), keepdim=True),
        *torch.var_mean(x, 2),
        x.norm(dim=1),
        x.prod(0),
        x.var(),
    ),
    "extremes": lambda x: (
        *x.max(1),
        *x.min(0),
        x.max(),
        x.max(x[0]),
        x.amax(2),
        x.amin((0, 1)),
        x.argmax(1),
        x.argmin(),
    ),
    "orders": lambda x: (*x.topk(2), *x.sort(1), x.argsort(0), x.flip(0, 2), x.roll(1, 1), x.roll(3), x.diff(dim=1)),
    "scans": lambda x: (
        x.softmax(1),
        x.log_softmax(-1),
        x.cumsum(0),
        x.cumprod(1),
        x.logsumexp(1),
        (x > 0).all(1),
        (x > 0).any(),
    ),
    "parts": lambda x: (
        x[1:3],
        x[:, ::2],
        x[..., 1],
        x.narrow(1, 1, 2),
        *x.split(3, 2),
        *x.split([1, 3]),
        *x.chunk(2, 1),
        *x.unbind(),
    ),
    "joins": lambda x: (
        torch.cat([x, x[:, :2].sin()], 1),
        torch.concat([x, x]),
        torch.cat([torch.tensor([]), x], -2),
        torch.cat([x, x[:0], x]),
        torch.stack([x, x.cos()], 1),
        torch.stack([x, x], -1),
    ),
    "gathers": lambda x: (x.gather(1, ids(x, 6)[:1, :3]), x.gather(2, ids(x, 8)), x.index_select(1, ids(x[0, 0], 6))),
    "scatters": lambda x: (
        x.scatter(2, x.argsort(2), x.sin()),
        x.scatter_add(1, ids(x, 6)[:2], x[:2]),
        x.scatter(0, ids(x, 4), 1.0),
    ),
    "indices": lambda x: (
        x[ids(x[0], 4)],
        x[:, ids(x[0, 0], 6)],
        x[:, ids(x[0, :, :1], 6), ids(x[0, 0], 8)],
        f.one_hot(ids(x, 3), 3),
    ),
    "edges": lambda x: (
        x.tril(),
        x.triu(1),
        f.pad(x, (1, 2)),
        f.pad(x, (1, 1), "reflect"),
        aten.constant_pad_nd(x, [0, 0, 1, 0], 2),
    ),
    "pools": lambda x: [
        getattr(f, f"{kind}_pool{rank}d")(x.view(*shape), 2)
        for kind in ("max", "avg", "adaptive_avg")
        for rank, shape in ((1, (4, 6, 8)), (2, (4, 6, 8)), (2, (4, 2, 3, 8)), (3, (4, 2, 3, 2, 4)))
    ],
    "upsampling": lambda x: [
        f.interpolate(x.view(4, 2, 3, 8), scale_factor=2, mode=m) for m in ("nearest", "bilinear", "bicubic")
    ],
    "norms": lambda x: (
        f.layer_norm(x, [8], x[0, 0], x[0, 1]),
        f.rms_norm(x, [6, 8], x[0]),
        f.instance_norm(x, weight=x[0, :, 0], bias=x[1, :, 0]),
        f.group_norm(x, 2, x[0, :, 0]),
        f.batch_norm(x, None, None, training=True),
    ),
    "losses": lambda x: (
        [
            each(x.sigmoid(), x.detach().cos().abs(), reduction=reduction)
            for each in map(vars(f).get, LOSSES.split())
            for reduction in ("mean", "sum", "none")
        ]
        + [f.kl_div(x, x.exp(), reduction="batchmean")]
    ),
    "classes": lambda x: (
        f.cross_entropy(x, ids(x[:, 0], 6), x.detach()[0, :, 0].abs(), ignore_index=2, label_smoothing=0.1),
        f.cross_entropy(x, x.detach().softmax(1)),
        f.nll_loss(x[0], ids(x[0, :, 0], 8), reduction="sum"),
        f.cross_entropy(x[0, 0], ids(x[0, 0, 0], 8)),
    ),
    "embeddings": lambda x: (
        f.embedding(ids(x[0], 6), x[1], padding_idx=1),
        f.embedding(ids(x[0], 6), x[1], scale_grad_by_freq=True),
    ),
    "products": lambda x: (
        f.linear(x, x[0], x[1, :, 0]),
        f.linear(x[0, 0], x[1]),
        torch.addmm(x[1, :, 0], x[0], x[2].T),
        x @ x[:1].mT,
        x @ x[0, 0],
        x[0, 0] @ x.mT,
        x.bmm(x.mT),
        torch.baddbmm(x[0, :, 0], x, x.mT, beta=2, alpha=3),
        torch.addmm(x[1, :, :6], x[0], x[2].T, beta=2),
    ),
    "einsums": lambda x: (
        torch.einsum("bsd,bte->sed", x, x),
        torch.einsum("...i,...i", x, x[0]),
        torch.einsum("Bij,ik,k->jB", x, x[0], x[0, 0]),
        torch.einsum("bii->b", x[..., :6]),
        torch.einsum("bij,bij->b", x, x[:, :1]),
    ),
    "convolutions": lambda x: (
        f.conv1d(x, x[..., :3], x[:, 0, 0]),
        f.conv1d(x, x[:, :3, :2], groups=2),
        f.conv2d(x[..., None], x[..., :2, None], padding="same"),
        f.conv1d(x[0], x[..., :3]),
        f.conv3d(x.view(4, 2, 3, 2, 4), x.view(4, 2, 3, 2, 4)),
        f.conv_transpose1d(x, x.transpose(0, 1), x[:, 0, 0]),
        f.conv_transpose2d(x.view(4, 4, 3, 4), x.view(4, 3, 4, 4), stride=2),
        f.conv_transpose3d(x.view(2, 2, 3, 4, 4), x.view(2, 2, 3, 4, 4)),
    ),
    "attention": lambda x: [
        f.scaled_dot_product_attention(x.view(2, 4, 6, 4), key, key.sin(), **options)
        for key, options in (
            (x.view(2, 4, 6, 4).cos(), {"is_causal": True}),
            (x.view(2, 4, 6, 4), {"attn_mask": x[0, :, :6]}),
            (x.view(2, 2, 12, 4), {"enable_gqa": True}),
        )
    ],
    "dropout": lambda x: (
        f.dropout(x, 0.5, training=False),
        f.dropout2d(x[..., None], 0.5, training=False),
        torch.bernoulli((x > 0).double()),
    ),
    "in place": in_place,
    "autocast": autocast,
}


class Snippet(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.weight = function, nn.Parameter(torch.randn(4, 6, 8))

    def forward(self, x):
        results = self.function(x * self.weight)
        results = [results] if isinstance(results, torch.Tensor) else results
        return sum((each * torch.arange(each.numel()).view(each.shape).cos()).sum() for each in results) / 100


class Recurrent(nn.ModuleList):
    def forward(self, x):
        return sum(layer(x)[0].sin().sum() for layer in self)


def case(name):
    if name in zoo.MODELS:
        return zoo.build(name)
    torch.manual_seed(0)
    layers = [nn.LSTM(8, 3, 2, bidirectional=True), nn.RNN(8, 3, batch_first=True), nn.RNN(8, 3, nonlinearity="relu")]
    model = Recurrent(layers) if name == "recurrent" else Snippet(SNIPPETS[name])
    return model.double(), lambda model, x: model(x), torch.randn(4, 6, 8, dtype=torch.double)
