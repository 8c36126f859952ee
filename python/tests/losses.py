"""Losses that do and do not split over samples, a model for all of them, and their training in plain PyTorch."""

import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

CLASSES, WIDTH, IGNORED = 5, 8, -100
CLASS_WEIGHTS = torch.tensor([0.1, 1.0, 3.0, 0.0, 7.0])


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(WIDTH, 12), nn.Linear(12, WIDTH)

    def forward(self, x):
        return x + self.down(torch.tanh(self.up(x)))


class Tagger(nn.Module):
    def __init__(self, norm=False, dropout=0.0):
        super().__init__()
        self.embed, self.blocks = nn.Embedding(11, WIDTH), nn.ModuleList([Block(), Block()])
        self.head, self.drop = nn.Linear(WIDTH, CLASSES), nn.Dropout(dropout)
        self.norm = nn.BatchNorm1d(CLASSES) if norm else nn.Identity()
        self.log_variance = nn.Parameter(torch.tensor(0.3))

    def forward(self, tokens):
        x = self.drop(self.embed(tokens))
        for block in self.blocks:
            x = block(x)
        return self.head(x)


def build(loss="", **options):
    torch.manual_seed(0)
    model = Tagger(norm="normalised" in loss, **options)
    # Unlike Adam, SGD shows a wrong scale.
    return model, torch.optim.SGD(model.parameters(), lr=0.2, momentum=0.5)


def rows(count, seed=0, alike=0):
    """After the first few, which are alike, rows differ in length and in how many labels count. Some have none."""
    generator, made = torch.Generator().manual_seed(seed), []
    for number in range(count):
        length, asked = (4, 1) if number < alike else torch.randint(2, 9, (2,), generator=generator).tolist()
        tokens = torch.randint(1, 11, (length,), generator=generator)
        labels = tokens % CLASSES
        labels[: asked - number % 3 * (number >= alike)] = IGNORED
        made.append({"tokens": tokens, "labels": labels, "kind": tokens[1] % CLASSES})
    return made


def pad(samples):
    batch = {"kind": torch.stack([sample["kind"] for sample in samples])}
    for name, filler in (("tokens", 0), ("labels", IGNORED)):
        batch[name] = pad_sequence([sample[name] for sample in samples], True, filler)
    return batch


def by_token(model, batch):
    """Return the scores, each token's loss, and which tokens count."""
    scores = model(batch["tokens"])
    each = F.cross_entropy(scores.transpose(1, 2), batch["labels"], reduction="none")
    return scores, each, batch["labels"] != IGNORED


def masked(model, batch, **options):
    return F.cross_entropy(model(batch["tokens"]).flatten(0, 1), batch["labels"].flatten(), **options)


def by_hand(model, batch):
    _, each, mask = by_token(model, batch)
    return (each * mask).sum() / mask.sum()


def clamped(model, batch):
    _, each, mask = by_token(model, batch)
    return each.sum() / mask.float().sum().clamp(min=1)


def in_place(model, batch):
    scores, each, mask = by_token(model, batch)
    if not mask.any():
        return scores.sum() * 0
    loss = each.sum()
    loss /= mask.sum().item()
    loss *= 0.5
    return loss


def selected(model, batch):
    scores, _, mask = by_token(model, batch)
    return F.smooth_l1_loss(scores[mask][:, 0], batch["labels"][mask].float())


def two_heads(model, batch):
    scores, each, mask = by_token(model, batch)
    return each[mask].mean() + 0.5 * F.cross_entropy(scores[:, 0], batch["kind"], CLASS_WEIGHTS + 0.1)


def decayed(model, batch):
    return masked(model, batch) + 0.1 * model.log_variance.square().sum()


def uncertain(model, batch):
    return masked(model, batch) * torch.exp(-model.log_variance) / model.log_variance.cosh() + model.log_variance


def stated(model, batch):
    _, each, mask = by_token(model, batch)
    return (each * (mask / mask.sum().clamp(min=1))).sum(), mask.sum()


def twice(model, batch):
    scores, each, mask = by_token(model, batch)
    hard, soft = each[mask].mean(), scores[mask].square().mean()
    return hard + 0.5 * (soft - hard)


class Fused(torch.autograd.Function):
    @staticmethod
    def forward(context, scores, labels):
        mask = labels != IGNORED
        slope = (scores.softmax(1) - F.one_hot(labels * mask, CLASSES)) * mask[:, None]
        context.save_for_backward(slope / mask.sum().clamp(min=1))
        return F.cross_entropy(scores, labels)

    @staticmethod
    def backward(context, gradient):
        return gradient * context.saved_tensors[0], None


def in_a_row(model, batch):
    loss = torch.zeros(1)
    loss += masked(model, batch)
    return loss * 2


def one_by_one(model, batch):
    scores = first_scores(model, batch)
    return sum(map(F.cross_entropy, scores, batch["kind"])) / len(scores)


def stacked(model, batch):
    scores = first_scores(model, batch)
    return torch.stack([F.cross_entropy(scores, batch["kind"]), scores.square().mean(0).sum() / 9]).mean()


def with_a_gradient(model, batch):
    x = model.embed(batch["tokens"][:, 0]).detach().requires_grad_()
    (slope,) = torch.autograd.grad(model.head(x).tanh().sum(), x, create_graph=True)
    return masked(model, batch) + slope.square().mean()


def first_scores(model, batch):
    return model.norm(model(batch["tokens"])[:, 0])


def contrastive(model, batch):
    first, second = model.norm(model(batch["tokens"])[:, :2].transpose(1, 2)).unbind(2)
    return F.cross_entropy(first @ second.T, torch.arange(len(first)))


def dice(model, batch):
    found, wanted = first_scores(model, batch).softmax(1), F.one_hot(batch["kind"], CLASSES)
    return 1 - 2 * (found * wanted).sum() / (found.square().sum() + wanted.sum())


def balanced(model, batch):
    """A small term that spreads a batch over the classes, as a mixture of experts has."""
    scores = first_scores(model, batch)
    return F.cross_entropy(scores, batch["kind"]) + 0.001 * scores.softmax(1).mean(0).square().sum()


def hidden_divisor(model, batch):
    """It is a mean over samples for as long as they are alike."""
    _, each, mask = by_token(model, batch)
    return (each / mask.float().mean().clamp(min=0.01)).mean(1).mean()


def over_padding(model, batch):
    return F.cross_entropy(model(batch["tokens"]).mean(1), batch["kind"])


def centred(model, batch):
    scores = first_scores(model, batch)
    return F.cross_entropy(scores - scores.mean(0).detach(), batch["kind"])


def of_samples(model, batch):
    return F.cross_entropy(first_scores(model, batch), batch["kind"])


SPLITTING = {
    "samples": of_samples,
    "masked": masked,
    "class weights": lambda model, batch: masked(model, batch, weight=CLASS_WEIGHTS),
    "smoothed": lambda model, batch: masked(model, batch, label_smoothing=0.2),
    "by hand": by_hand,
    "clamped": clamped,
    "in place": in_place,
    "selected": selected,
    "two heads": two_heads,
    "decayed": decayed,
    "uncertain": uncertain,
    "stated": stated,
    "twice": twice,
    "fused": lambda model, batch: Fused.apply(model(batch["tokens"]).flatten(0, 1), batch["labels"].flatten()),
    "in a row": in_a_row,
    "one by one": one_by_one,
    "stacked": stacked,
}
WHOLE = {
    "contrastive": contrastive,
    "dice": dice,
    "balanced": balanced,
    "hidden divisor": hidden_divisor,
    "over padding": over_padding,
    "centred": centred,
    "root": lambda model, batch: of_samples(model, batch).sqrt(),
    "sum": lambda model, batch: masked(model, batch, reduction="sum") / 10 * len(batch["kind"]) ** 0.5,
}
LOSSES = SPLITTING | WHOLE | {"normalised": of_samples, "normalised contrastive": contrastive}
LOSSES["with a gradient"] = with_a_gradient


def plain_loss(name, model, samples):
    loss = LOSSES[name](model, pad(samples))
    return loss[0] if isinstance(loss, tuple) else loss


def train_plainly(name, batches, passes=1):
    """With several passes, each batch is cut in equal parts whose losses are averaged."""
    (model, optimizer), losses = build(name), []
    for batch in batches:
        optimizer.zero_grad()
        size = len(batch) // passes
        loss = sum(plain_loss(name, model, batch[at : at + size]) for at in range(0, len(batch), size)) / passes
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return model, losses
