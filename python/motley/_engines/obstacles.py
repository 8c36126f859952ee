"""Why a script cannot run a plan. What is offered and what is refused both come from here."""

from torch.jit import ScriptModule

from motley._engines.base import Script
from motley._engines.blocks import find_blocks, is_known_decoder
from motley._engines.guards import was_split
from motley._engines.parallel.decoders import context_degrees, sequence_obstacle
from motley._engines.parallel.experts import expert_count
from motley._engines.parallel.sparse import has_sparse_gradients
from motley._engines.parallel.splits import has_unsplittable_adapters, tensor_degrees
from motley._engines.probe import habits_of
from motley._plan import Plan, PlanError, with_dependent_kinds

KINDS = "ddp zero1 fsdp offload recompute selective tp sp cp ep pp chunks uneven program"


def obstacles(script: Script, others: dict[str, str]) -> dict[str, str]:
    """Return each kind of plan, with the cause and fix if the script cannot run it."""
    habits = habits_of(script.optimizer)
    blocks, optimizer = find_blocks(script), type(script.optimizer).__name__
    found = dict.fromkeys(KINDS.split(), "")

    def rule_out(names: str, obstacle: str) -> None:
        found.update(dict.fromkeys(names.split(), obstacle))

    if not any(list(block.parameters()) for block in blocks):
        rule_out("recompute", "the model has no list of layers; pass blocks= to the Trainer")
    if not tensor_degrees(script):
        rule_out("tp", "no layers are known that divide evenly; pass tensor_plan= to the Trainer")
        if script.tensor_plan is None and is_known_decoder(script.model, blocks) and has_unsplittable_adapters(blocks):
            rule_out("tp", "only plain LoRA adapters are split, and none on GPT-2's c_attn; use those, or fsdp")
    if obstacle := sequence_obstacle(script):
        rule_out("sp cp", obstacle)
    elif not context_degrees(script):
        rule_out("cp", "the attention has one head, which cannot be shared out")
    if expert_count(script.model) < 2:
        rule_out("ep", "only the experts of Hugging Face's Mixtral and Qwen3 MoE, from transformers 5 on, are split")
    if len(blocks) < 4:
        rule_out("chunks", "interleaving needs four or more blocks, two for each stage; pass blocks= to the Trainer")
    if len(blocks) < 2 or not (script.blocks or is_known_decoder(script.model, blocks)):
        rule_out("pp", "a pipeline needs two or more blocks that run in turn; pass blocks= to the Trainer")
    if not habits.element_wise:
        cause = f"{optimizer} is not element-wise, so shards would change its result"
        rule_out("fsdp tp ep program", f"{cause}; use AdamW, or DDP")
    if not habits.tensor_wise:
        rule_out("pp", f"{optimizer} looks at all parameters together, which a stage cannot; use AdamW, or DDP")
    if not habits.runs_on_host:
        rule_out("offload", f"{optimizer} cannot take a step on the CPU; use AdamW without capturable=True")
    if has_sparse_gradients(script.model):
        rule_out("fsdp offload tp cp ep pp program", "sparse gradients cannot be split or offloaded; set sparse=False")
    if any(weight._backward_hooks or weight._post_accumulate_grad_hooks for weight in script.model.parameters()):
        rule_out("fsdp tp ep program", "hooks on the weights would not reach their shards; leave them out, or use DDP")
    if any(isinstance(module, ScriptModule) for block in blocks for module in block.modules()):
        rule_out("recompute", "PyTorch cannot recompute inside TorchScript; leave out torch.jit.script")
    if any(name.endswith(("_orig_mod", "_checkpoint_wrapped_module")) for name, _ in script.model.named_modules()):
        rule_out("program", "a wrapper renames the weights; leave out torch.compile and checkpoint_wrapper")
    if script.precision == "fp16":
        rule_out("program", "a program does not scale its loss; use bf16 or fp32")
    return with_dependent_kinds(found | others)


def check_plan(script: Script, plan: Plan, workers: int) -> None:
    known = set(script.model.parameters())
    if was_split(script.model):
        raise PlanError("an earlier Trainer has split this model; build it anew, or run the job with `plans: ddp`")
    if any(parameter not in known for group in script.optimizer.param_groups for parameter in group["params"]):
        raise ValueError("the optimiser has parameters that are not in the model; put all that trains in one module")
    _check_degrees(plan, workers)
    if asked := kinds_of(plan, workers):
        for name, obstacle in obstacles(script, {}).items():
            if obstacle and name in asked:
                raise PlanError(f"this script cannot run {name}: {obstacle}")
    if plan.tp > 1 and plan.tp not in (degrees := tensor_degrees(script)):
        raise PlanError(f"tp={plan.tp} does not divide this model's heads and layers; use one of {degrees}")
    if plan.cp > 1 and plan.tp * plan.cp not in (degrees := context_degrees(script)):
        raise PlanError(f"tp={plan.tp} times cp={plan.cp} does not divide this model's heads; make it one of {degrees}")
    if plan.ep > 1 and (experts := expert_count(script.model)) % plan.ep:
        raise PlanError(f"ep={plan.ep} does not divide this model's {experts} experts; use a degree that does")


def kinds_of(plan: Plan, workers: int) -> set[str]:
    """Return what a plan asks for beyond plain data parallelism."""
    has_peers = workers > plan.tp * plan.pp
    asked = {
        "zero1": plan.zero == 1 and has_peers,
        "fsdp": plan.zero > 1 and has_peers,
        "offload": plan.offload,
        "recompute": plan.recompute,
        "selective": plan.selective,
        "tp": plan.tp > 1,
        "sp": plan.sp,
        "cp": plan.cp > 1,
        "ep": plan.ep > 1,
        "pp": plan.pp > 1,
        "chunks": plan.chunks > 1,
        "program": plan.program,
    }
    return {name for name in asked if asked[name]}


def _check_degrees(plan: Plan, workers: int) -> None:
    for name in ("tp", "cp", "ep", "pp", "chunks"):
        if getattr(plan, name) < 1:
            raise PlanError(f"{name}={getattr(plan, name)} cannot be run; use 1 or more")
    replicas, spare = divmod(workers, plan.tp * plan.cp * plan.pp)
    if spare:
        degrees = " times ".join(f"{name}={getattr(plan, name)}" for name in ("tp", "cp", "pp"))
        raise PlanError(f"{degrees} does not divide {workers} workers; change the degrees")
    if replicas % plan.ep:
        raise PlanError(f"ep={plan.ep} does not divide {replicas} replicas; change the degrees")
    if plan.zero not in (0, 1, 2, 3):
        raise PlanError(f"zero={plan.zero} cannot be run; use 0, 1, 2 or 3")
    if plan.sp and plan.tp == 1:
        raise PlanError("sp splits sequences over the tensor shards, and there is only one; set tp, or leave sp out")
    if plan.chunks > 1 and plan.pp == 1:
        raise PlanError("chunks interleaves stages, and there is only one; set pp, or leave chunks out")
    if plan.recompute and plan.selective:
        raise PlanError("recompute and selective are two ways to recompute a block; choose one")
