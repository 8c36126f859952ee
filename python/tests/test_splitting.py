"""What must hold as weights are split and joined, where PyTorch's own functions or their older releases fall short."""

import itertools

import plan_models
import torch
from forked import in_gang, set_plan
from plan_runs import without_index
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard, distribute_tensor
from torch.distributed.tensor.parallel import SequenceParallel

import motley
from motley._parts import own_part, whole_of
from motley._tensors import local


def cut_twice():
    torch.distributed.init_process_group("gloo")
    mesh = init_device_mesh("cpu", (3, 2), mesh_dim_names=("dp", "tp"))
    for rows, dim in itertools.product(range(2, 16, 2), (0, 1)):
        whole, layer = -torch.arange(rows * 4.0).view(rows, 4), nn.Module()
        layer.weight = nn.Parameter(distribute_tensor(whole, mesh["tp"], [Shard(dim)], src_data_rank=None))
        fully_shard(layer, mesh=mesh["dp"])
        assert torch.equal(own_part(whole, layer.weight), local(layer.weight))
        assert torch.equal(whole_of(layer.weight.detach()).view(torch.int32), whole.view(torch.int32))


def test_a_weight_that_fsdp_cuts_again_unevenly_is_joined_and_cut_as_it_lies():
    in_gang(6, cut_twice)


def still_frozen():
    set_plan({"tp": 2})
    model = nn.Sequential(nn.LayerNorm(4), nn.Linear(4, 4), nn.Linear(4, 4))
    for layer in model:
        layer.weight.requires_grad_(False)
    tensor_plan = {"0": SequenceParallel(), "1": "colwise", "2": "rowwise"}
    optimizer, data = torch.optim.SGD(model.parameters()), torch.ones(2, 4, 4)
    motley.Trainer(model, optimizer, data, lambda model, x: model(x).mean(), batch=2, steps=1, tensor_plan=tensor_plan)
    return [name for name, one in model.named_parameters() if not one.requires_grad]


def test_a_frozen_weight_stays_so_under_every_style():
    assert in_gang(2, still_frozen) == [["0.weight", "1.weight", "2.weight"]] * 2


def with_adagrad(folder, plans):
    """Each shard has 3 rows of an MLP, and 9 of the fused biases. One weight never gets a gradient."""
    for steps, plan in enumerate(plans, 1):
        set_plan(plan)
        torch.manual_seed(0)
        config = plan_models.gpt2().model.config
        config.update({"n_layer": 1, "n_embd": 6, "n_head": 2, "n_inner": 6})
        job, generator = plan_models.language_job(plan_models.GPT2LMHeadModel(config)), torch.Generator().manual_seed(1)
        job.model.spare = nn.Parameter(torch.ones(2))
        data = [without_index(job.sample(index, generator)) for index in range(4)]
        optimizer = torch.optim.Adagrad(job.model.parameters(), lr=0.1, initial_accumulator_value=0.1)
        options = job.options | {"checkpoints": folder, "find_unused_parameters": True}
        trainer = motley.Trainer(job.model, optimizer, data, job.loss_of, batch=4, steps=steps, **options)
        for _ in trainer:
            optimizer.step()
    trainer.export(folder / "weights.pt")
    return torch.load(folder / "weights.pt") if trainer.rank == 0 else None


def both_ways(folder):
    plans = [{"tp": 2, "zero": 3}, {"zero": 1, "offload": True}, {"tp": 2, "zero": 2}]
    return with_adagrad(folder / "split", plans), with_adagrad(folder / "whole", [{}] * 3)


def test_state_from_an_optimisers_constructor_is_split_saved_and_made_again(tmp_path):
    torch.testing.assert_close(*in_gang(4, both_ways, tmp_path)[0])
