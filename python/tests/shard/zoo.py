"""Small models. Each entry returns a model, its loss_of and one global batch."""

import paper
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

# It divides among neither 2 nor 3.
SAMPLES = 7
MODELS = {}


def entry(make):
    MODELS[make.__name__] = make
    return make


def build(name):
    torch.manual_seed(0)
    model, loss_of, batch = MODELS[name]()
    return model.train(), loss_of, batch


def labels(classes, *shape):
    return torch.randint(classes, (SAMPLES, *shape))


def squared_error(model, batch):
    return functional.mse_loss(model(batch[0]), batch[1])


def regression(model, given, made):
    return model, squared_error, [torch.randn(SAMPLES, *given), torch.randn(SAMPLES, *made)]


def hugging_face(kind, batch, **config):
    import transformers

    model_class = getattr(transformers, kind)
    settings = model_class.config_class(**config)
    for name, value in settings.to_dict().items():
        if "drop" in name and isinstance(value, float):
            setattr(settings, name, 0.0)
    return model_class(settings), lambda model, batch: model(**batch).loss, batch


def text():
    """Samples differ in their padding, and in how many targets count."""
    mask = torch.arange(6) <= 1 + labels(5, 1)
    return {"input_ids": labels(40, 6), "attention_mask": mask.long(), "labels": labels(40, 6).masked_fill(~mask, -100)}


def pictures():
    return {"pixel_values": torch.randn(SAMPLES, 3, 16, 16), "labels": labels(2)}


LAYERS = {"num_hidden_layers": 2, "hidden_size": 32, "num_attention_heads": 4, "intermediate_size": 44}
WORDS = {"vocab_size": 40, "bos_token_id": 1, "eos_token_id": 2}


@entry
def mlp():
    layers = nn.Linear(50, 96), nn.ReLU(), nn.Linear(96, 96), nn.Tanh(), nn.Linear(96, 96), nn.GELU(), nn.Linear(96, 3)
    return regression(nn.Sequential(*layers), [50], [3])


@entry
def vgg():
    return paper.VGG([6, 0, 10, 10, 0], 2, 64, 0), paper.class_loss, [torch.randn(SAMPLES, 3, 12, 12), labels(10)]


@entry
def vit():
    return hugging_face("ViTForImageClassification", pictures(), image_size=16, patch_size=4, **LAYERS)


@entry
def bert():
    return hugging_face("BertForMaskedLM", text(), max_position_embeddings=8, **LAYERS, **WORDS)


@entry
def gpt2():
    return hugging_face("GPT2LMHeadModel", text(), n_layer=2, n_embd=32, n_head=4, n_positions=8, **WORDS)


@entry
def llama():
    return hugging_face("LlamaForCausalLM", text(), num_key_value_heads=2, **LAYERS, **WORDS)


@entry
def moe():
    model = paper.BERT(words=20, length=6, width=16, layers=2, heads=2, experts=7, dropout=0)
    return model, paper.class_loss, [labels(20, 6), labels(20, 6)]


FAMILIES = list(MODELS)


@entry
def autoencoder():
    """Its linear layer lies between operators that only the batch can split, which suits sufficient factors."""
    encoder = nn.Conv2d(6, 6, 3, padding=1, groups=3), nn.AvgPool2d(6), nn.Flatten()
    decoder = nn.Unflatten(1, (6, 4, 4)), nn.GroupNorm(2, 6), nn.ConvTranspose2d(6, 6, 6, 6, groups=3)
    return regression(nn.Sequential(*encoder, nn.Linear(96, 96), *decoder), [6, 24, 24], [6, 24, 24])


@entry
def resnet():
    return hugging_face("ResNetForImageClassification", pictures(), depths=[1], hidden_sizes=[12], embedding_size=6)


@entry
def t5():
    shape = {"num_layers": 1, "d_model": 16, "d_kv": 4, "num_heads": 3, "d_ff": 20}
    return hugging_face("T5ForConditionalGeneration", text(), decoder_start_token_id=0, vocab_size=40, **shape)


@entry
def torch_encoder():
    return regression(nn.TransformerEncoderLayer(12, 3, 20, dropout=0, batch_first=True), [5, 12], [5, 12])


class Reversed(torch.autograd.Function):
    """Its backward pass is neither the derivative nor linear."""

    @staticmethod
    def forward(ctx, x, limit):
        ctx.limit = limit
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return -gradient.clamp(-ctx.limit, ctx.limit), None


class Odd(nn.Module):
    """Does much that a tracer could get wrong."""

    def __init__(self):
        super().__init__()
        self.shared, self.frozen, self.unused, self.last = (nn.Linear(12, 12) for _ in range(4))
        self.frozen.requires_grad_(False)
        self.recurrent, self.norm = nn.GRU(4, 4, batch_first=True), nn.BatchNorm1d(12)
        self.scale, self.offset = nn.Parameter(torch.tensor(0.7)), torch.linspace(0, 1, 12)
        self.register_buffer("average", torch.zeros(12))

    def forward(self, x):
        y = self.shared(x) + self.frozen(x) * self.offset
        tail = y[:, 8:]
        y[:, 4:10] *= 2
        y = self.norm(y) + tail.repeat(1, 3) + self.average.clone()
        with torch.no_grad():
            self.average.lerp_(y.mean(0), 0.5)
            size = y.abs().amax()
        y = torch.fft.rfft(y / size, n=22).real + Reversed.apply(y, 0.004).roll(1, 0)
        y = y + (y @ y.T).softmax(0) @ y.view(4, 21).tanh().view(7, 12)
        y = y + self.recurrent(y.view(-1, 3, 4))[0].flatten(1) * y.detach()
        return checkpoint(self.last, self.shared(y.sort(0).values), use_reentrant=False) * self.scale


@entry
def odd():
    def loss_of(model, batch):
        scores, weights = model(batch["x"]), torch.linspace(1, 2, 12)
        torch._check(batch["y"][0].max().item() < 12)
        penalty = sum(parameter.square().sum() for parameter in model.last.parameters())
        return functional.cross_entropy(scores, batch["y"][0], weights, label_smoothing=0.1) + 0.01 * penalty + 1

    return Odd(), loss_of, {"x": torch.randn(SAMPLES, 12), "y": [labels(12)], "name": list("abcdefg")}


def partly_frozen(seed):
    torch.manual_seed(seed)
    model, loss_of, _ = moe()
    model.positions.requires_grad_(False)
    return model, loss_of


def sentences():
    """A dataset for that model, which ends in a short batch."""
    words = torch.randint(20, (17, 2, 6), generator=torch.Generator().manual_seed(0))
    return [tuple(pair) for pair in words]
