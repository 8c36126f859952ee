"""Index letters for PyTorch's operators. The synthesiser makes every rule from these."""

import math
from collections.abc import Callable, Iterable
from string import ascii_lowercase

import torch

from motley._engines.shard.graph import Node, Signature, Value

Describe = Callable[[Node], Signature | None]

# Leading dimensions take letters from the start of the alphabet, and these are for the rest.
_MOST_DIMS = 16
_DESCRIBE: dict[str, Describe] = {}


def signature_of(node: Node) -> Signature | None:
    values = node.operands + node.results
    describe = _pointwise if torch.Tag.pointwise in getattr(node.function, "tags", ()) else _DESCRIBE.get(node.name)
    if not describe or any(value.rank > _MOST_DIMS or not value.size for value in values):
        return None
    signature = describe(node)
    if not signature or [len(word) for word in signature.words] != [value.rank for value in values]:
        return None
    signature.words = [
        "".join(letter if length > 1 else "." for letter, length in zip(word, value.shape, strict=True))
        for word, value in zip(signature.words, values, strict=True)
    ]
    # A sum of partial sums is only the sum if nothing is rounded to a whole number on the way.
    exact = all(result.inexact for result in node.results)
    signature.linear = [each for each in signature.linear if exact and all(node.operands[at].inexact for at in each)]
    return signature


def _describes(names: str) -> Callable[[Describe], Describe]:
    def register(describe: Describe) -> Describe:
        _DESCRIBE.update(dict.fromkeys(names.split(), describe))
        return describe

    return register


def _word(rank: int, fixed: Iterable[int] = ()) -> str:
    dots = {dim % max(1, rank) for dim in fixed}
    return "".join("." if dim in dots else letter for dim, letter in enumerate(ascii_lowercase[:rank]))


def _broadcast(word: str, value: Value) -> str:
    return word[max(0, len(word) - value.rank) :]


def _dims(node: Node) -> list[int]:
    dims = node.arg("dim") if node.arg("dims") is None else node.arg("dims")
    return [dims] if isinstance(dims, int) else list(dims or range(node.operands[0].rank))


@_describes(
    "to detach expand full dropout where masked_fill __and__ __or__ __xor__ floor_divide rsub square gelu silu mish "
    "relu6 leaky_relu elu selu celu softplus hardtanh hardswish hardsigmoid log_sigmoid threshold isinf isfinite "
    "rand_like randn_like bernoulli mse_loss l1_loss smooth_l1_loss huber_loss kl_div soft_margin_loss "
    "binary_cross_entropy binary_cross_entropy_with_logits clip multiply divide subtract true_divide"
)
def _pointwise(node: Node) -> Signature:
    word, name, count = _word(node.results[0].rank), node.name, len(node.operands)
    signature = Signature([_broadcast(word, value) for value in node.operands + node.results])
    scales = name == "div" and node.arg("rounding_mode") is None and isinstance(node.args[0], Value)
    if name in ("add", "sub") and count == 2:
        signature.linear = [[0, 1]]
    elif name == "mul":
        signature.linear = [[at] for at in range(count)]
    elif scales or name in ("neg", "expand", "detach"):
        signature.linear = [[0]]
    if name in ("add", "sub", "to") or (signature.linear and count == 1):
        signature.keeps = ()
    elif name in ("relu", "tanh", "sigmoid", "exp"):
        signature.keeps = ("out",)
    signature.view = name in ("expand", "detach")
    return signature


@_describes("update")
def _update(node: Node) -> Signature:
    return Signature(["." * node.operands[0].rank])


@_describes("arange scalar_tensor eye linspace rand randn randint")
def _made(node: Node) -> Signature | None:
    return None if node.operands else Signature(["." * node.results[0].rank])


@_describes("reshape")
def _reshape(node: Node) -> Signature:
    """Two dimensions can be split together if as many elements come before each."""
    before = [
        [math.prod(value.shape[:dim]) if length > 1 else 0 for dim, length in enumerate(value.shape)]
        for value in (node.operands[0], node.results[0])
    ]
    letters = dict(zip(sorted(set(before[0]) & set(before[1]) - {0}), ascii_lowercase, strict=False))
    words = ["".join(letters.get(count, ".") for count in counts) for counts in before]
    return Signature(words, linear=[[0]], view=True, keeps=())


@_describes("permute transpose swapaxes t numpy_T mT movedim")
def _permute(node: Node) -> Signature:
    rank = node.operands[0].rank
    moved = node.call([torch.empty(list(range(2, rank + 2)), device="meta")], (), torch.device("meta"))[0]
    order = "".join(ascii_lowercase[length - 2] for length in moved.shape)
    return Signature([_word(rank), order], linear=[[0]], view=True, keeps=())


def _along(node: Node, dims: Iterable[int]) -> Signature:
    """Describe work within these dimensions, which the results may lack, that is alike across the others."""
    values = node.operands + node.results
    rank = max(value.rank for value in values)
    word = _word(rank, dims)
    words = [word if value.rank == rank else word.replace(".", "") for value in values]
    lengths = {pair for each, value in zip(words, values, strict=True) for pair in zip(each, value.shape, strict=False)}
    uneven = {ord(letter): "." for letter in word if sum(letter == other for other, _ in lengths) > 1}
    return Signature([each.translate(uneven) for each in words])


@_describes(
    "softmax log_softmax cumsum cumprod logsumexp topk sort argsort argmax argmin amax amin "
    "var std var_mean linalg_vector_norm prod all any glu diff flip roll gather scatter scatter_add max min"
)
def _within(node: Node) -> Signature | None:
    if node.name in ("max", "min") and len(node.operands) == 2:
        return _pointwise(node)
    signature = _along(node, _dims(node))
    signature.keeps = ("out",) if "softmax" in node.name else ("in",)
    return signature


@_describes("slice narrow select split split_with_sizes chunk unbind cat concat stack")
def _parts(node: Node) -> Signature:
    signature, joins = _along(node, _dims(node)), node.name in ("cat", "concat", "stack")
    signature.linear, signature.view, signature.keeps = [list(range(len(node.operands)))], not joins, ()
    return signature


@_describes("sum")
def _sum(node: Node) -> Signature:
    signature = _along(node, _dims(node))
    if node.results[0].dtype != torch.bool:
        signature.words[0] = _word(node.operands[0].rank)
    signature.linear, signature.keeps = [[0]], ()
    return signature


@_describes(
    "tril triu pad constant_pad_nd one_hot max_pool1d max_pool2d max_pool3d avg_pool1d avg_pool2d avg_pool3d "
    "adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d upsample_nearest2d upsample_bilinear2d "
    "upsample_bicubic2d feature_dropout"
)
def _trailing(node: Node) -> Signature:
    if "pad" in node.name:
        count = len(node.arg("pad")) // 2
    elif node.name == "feature_dropout":
        count = node.operands[0].rank - 2
    else:
        count = int(node.name[-2]) if node.name[-2].isdecimal() else 1 if node.name == "one_hot" else 2
    return _along(node, range(-count, 0))


@_describes("repeat repeat_interleave index_select")
def _picked(node: Node) -> Signature | None:
    x, y = node.operands[0], node.results[0]
    if node.name == "repeat":
        word = _word(y.rank, [dim for dim, times in enumerate(node.arg("repeats")) if times != 1])
        return Signature([_broadcast(word, x), word])
    if node.arg("dim") is None:
        return None
    word = _word(x.rank, _dims(node))
    return Signature([word, *("." * value.rank for value in node.operands[1:]), word])


@_describes("layer_norm rms_norm group_norm")
def _norm(node: Node) -> Signature:
    x = node.operands[0]
    word = _word(x.rank, range(1 if node.name == "group_norm" else x.rank - len(node.arg("normalized_shape")), x.rank))
    return Signature([word, *("." * value.rank for value in node.operands[1:]), word])


@_describes("instance_norm")
def _instance_norm(node: Node) -> Signature | None:
    word = _word(node.operands[0].rank, range(2, node.operands[0].rank))
    return None if node.arg("running_mean") else Signature([word, *["b"] * (len(node.operands) - 1), word])


@_describes("cross_entropy_loss nll_loss_nd")
def _class_loss(node: Node) -> Signature:
    scores, target = node.operands[:2]
    word = _word(scores.rank, [min(1, scores.rank - 1)])
    each = word.replace(".", "")
    words = [word, word if target.rank == scores.rank else each, *["."] * (len(node.operands) - 2), each]
    return Signature(words)


@_describes("embedding")
def _embedding(node: Node) -> Signature:
    ids = "." * node.operands[1].rank if node.arg("scale_grad_by_freq") else _word(node.operands[1].rank)
    return Signature([".z", ids, ids + "z"])


@_describes("index")
def _index(node: Node) -> Signature | None:
    x, indices, y = node.operands[0], node.operands[1:], node.results[0]
    used = [dim for dim, index in enumerate(node.arg("indices")) if index is not None]
    if used[-1] - used[0] >= len(used) or any(index.dtype in (torch.bool, torch.uint8) for index in indices):
        return None
    word, end = _word(y.rank), used[0] + y.rank - x.rank + len(used)
    picked = [_broadcast(word[:end], index) for index in indices]
    return Signature([word[: used[0]] + "." * len(used) + word[end:], *picked, word])


def _product(node: Node, words: list[str], bias: int | None = None) -> Signature:
    lengths: dict[str, int] = {}
    for word, value in zip(words, node.operands, strict=False):
        for letter, length in zip(word, value.shape, strict=False):
            lengths[letter] = max(length, lengths.get(letter, 1))
    return Signature(words, bias=bias, flops=2 * math.prod(lengths.values()))


@_describes("linear")
def _linear(node: Node) -> Signature:
    rows, bias = _word(node.operands[0].rank - 1), [_broadcast("y", value) for value in node.operands[2:]]
    return _product(node, [rows + "z", "zy" if node.arg("transposed") else "yz", *bias, rows + "y"], 2)


@_describes("matmul bmm baddbmm")
def _matmul(node: Node) -> Signature:
    *bias, left, right = node.operands
    rows, columns = "x" * (left.rank > 1), "y" * (right.rank > 1)
    batch = _word(node.results[0].rank - len(rows + columns))
    out = batch + rows + columns
    words = [_broadcast(batch + rows + "z", left), _broadcast(batch + "z" + columns, right), out]
    return _product(node, [_broadcast(out, value) for value in bias] + words, 0 if bias else None)


@_describes("einsum")
def _einsum(node: Node) -> Signature | None:
    left, arrow, out = node.arg("equation").replace(" ", "").partition("->")
    named = sorted(set(left) - set(".,"))
    if not arrow:
        out = "..." * ("..." in left) + "".join(letter for letter in named if left.count(letter) == 1)
    terms = list(zip([*left.split(","), out], node.operands + node.results, strict=True))
    spread = max(value.rank - len(term.replace("...", "")) for term, value in terms)
    if spread + len(named) > len(ascii_lowercase):
        return None
    own = str.maketrans(dict(zip(named, ascii_lowercase[spread:], strict=False)))
    words = [
        term.translate(own).replace("...", _word(spread)[spread - value.rank + len(term) - 3 :])
        for term, value in terms
    ]
    return _product(node, words)


@_describes("conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d")
def _convolution(node: Node) -> Signature:
    (x, weight, *bias), transposed = node.operands, "transpose" in node.name
    space, (given, made) = "." * (weight.rank - 2), "zy" if node.arg("groups") == 1 else ".."
    batch = "a" * (x.rank - weight.rank + 1)
    kernel = (given + made if transposed else made + given) + space
    flops = 2 * (x if transposed else node.results[0]).size * math.prod(weight.shape[1:])
    return Signature([batch + given + space, kernel, *[made] * len(bias), batch + made + space], bias=2, flops=flops)


@_describes("scaled_dot_product_attention")
def _attention(node: Node) -> Signature:
    """Samples and heads are independent, and so are queries unless the mask is implied by their positions."""
    query, key, value, *mask = node.operands
    heads = _word(node.results[0].rank - 2)
    queries = heads + (".." if node.arg("is_causal") else "z.")
    words = [_broadcast(queries, query), _broadcast(heads + "..", key), _broadcast(heads + "..", value)]
    flops = 2 * (query.size + node.results[0].size) * key.shape[-2] // (2 if node.arg("is_causal") else 1)
    return Signature([*words, *(_broadcast(queries, each) for each in mask), queries], flops=flops, keeps=("in", "out"))


@_describes("lstm gru rnn_tanh rnn_relu")
def _recurrent(node: Node) -> Signature | None:
    if node.arg("batch_first") is None:  # a packed sequence
        return None
    x, weights, states = node.operands[0], node.arg("params"), [".a."] * (len(node.results) - 1)
    steps = "a.." if node.arg("batch_first") else ".a."
    words = [steps, *states, *("." * weight.rank for weight in weights), steps, *states]
    return Signature(words, flops=2 * math.prod(x.shape[:2]) * sum(w.size for w in weights), keeps=("in", "out"))
