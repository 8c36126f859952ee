"""Draws a loss, a dataset and a chain of sizes and plans, and compares real workers with plain PyTorch."""

import os
import random
import signal
from dataclasses import dataclass

import pytest
import torch
from forked import in_gang
from losses import LOSSES, SPLITTING, WHOLE, build, pad, plain_loss, rows, train_plainly
from scheduler import Start
from torch.utils.data import DataLoader, IterableDataset

import motley
from motley._data import SampleOrder
from motley._plan import PlanError

FIRST_SEED = int(os.environ.get("RAPID_SEED", "1")) * 1000
CASES = int(os.environ.get("MOTLEY_SEEDS", "24"))
SAMPLES, BATCH, LEGS, STEPS_IN_A_LEG = 29, 8, 3, 2
STEPS = LEGS * STEPS_IN_A_LEG
PLANS = {
    1: [{}, {"micro_batch": 3}, {"recompute": True, "micro_batch": 1}],
    2: [{}, {"shares": [3, 1]}, {"micro_batch": 2}, {"zero": 3, "recompute": True}, {"tp": 2}, {"pp": 2}],
    3: [{}, {"zero": 2, "micro_batch": 2}, {"shares": [1, 6, 1]}],
    4: [{"recompute": True}, {"zero": 3}, {"pp": 2, "micro_batch": 2}, {"tp": 2, "zero": 3}],
}
# All cases go through these sizes together, since starting workers is most of the cost.
CHAINS = [(2, 1, 4), (4, 3, 2)]


class Stream(IterableDataset):
    def __iter__(self):
        return iter(rows(SAMPLES))


@dataclass
class Case:
    number: int
    loss: str
    data: str
    own_passes: int
    plans: list

    @staticmethod
    def draw(number, chain):
        draw = random.Random(FIRST_SEED + number)
        loss = draw.choice(
            draw.choice([[*SPLITTING], [*SPLITTING], [*WHOLE], ["normalised", "normalised contrastive"]])
        )
        data = draw.choice(["indexed", "stream", "loader"])
        own_passes = 1 if loss in SPLITTING or data == "loader" else draw.choice([1, 2, 4])
        return Case(number, loss, data, own_passes, [draw.choice(PLANS[workers]) for workers in chain])

    def dataset(self):
        if self.data == "loader":
            return DataLoader(rows(SAMPLES), BATCH, True, collate_fn=pad, generator=torch.Generator().manual_seed(3))
        return Stream() if self.data == "stream" else rows(SAMPLES)

    def batches(self):
        data = rows(SAMPLES)
        if self.data == "loader":
            loader = self.dataset()
            loader.collate_fn = list
            return [*loader, *loader][:STEPS]
        order = SampleOrder(SAMPLES, BATCH, seed=0, shuffle=self.data == "indexed")
        return [[data[index] for index in indices] for indices in order.batches(0, STEPS)]


def run_leg(case, plan, folder):
    """Return the losses and, at the end, the held-out loss. Return None if the plan is refused."""
    (model, optimizer), losses = build(case.loss), []
    options = {"blocks": list(model.blocks), "tensor_plan": {"blocks.*.up": "colwise", "blocks.*.down": "rowwise"}}
    options |= {"micro_batch": BATCH // case.own_passes, "checkpoints": folder / f"{case.number}", "collate_fn": pad}
    try:
        with Start(folder / f"start-{case.number}", max_gpus=4, **plan).here():
            trainer = motley.Trainer(
                model, optimizer, case.dataset(), LOSSES[case.loss], batch=BATCH, steps=STEPS, **options
            )
            for step, loss in trainer:
                optimizer.step()
                losses.append(loss)
                if step % STEPS_IN_A_LEG == 1:
                    signal.raise_signal(signal.SIGTERM)  # it is heard in the next step
            trainer.export(folder / f"{case.number}.pt")
            return losses, trainer.evaluate(rows(16, seed=1))
    except SystemExit:
        return losses, None
    except PlanError:
        assert not losses
        return None


def run_legs(cases, plans, folder):
    return [run_leg(case, plan, folder) for case, plan in zip(cases, plans, strict=True)]


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder, found = tmp_path_factory.mktemp("same"), {}
    for first, chain in enumerate(CHAINS):
        cases = [Case.draw(number, chain) for number in range(first, CASES, len(CHAINS))]
        found |= {case.number: {"case": case, "losses": [], "refused": []} for case in cases}
        for leg, workers in enumerate(chain):
            results = in_gang(workers, run_legs, cases, [case.plans[leg] for case in cases], folder)[0]
            # As the scheduler would, go back to the fewest workers.
            refused = [case for case, result in zip(cases, results, strict=True) if result is None]
            again = iter(in_gang(1, run_legs, refused, [{}] * len(refused), folder)[0])
            for case, result in zip(cases, results, strict=True):
                outcome = found[case.number]
                outcome["refused"] += [(workers, case.plans[leg])] * (result is None)
                losses, outcome["held_out"] = result or next(again)
                outcome["losses"] += losses
    return folder, found


@pytest.mark.parametrize("number", range(CASES))
def test_any_chain_trains_the_model_of_one_process(outcomes, number):
    folder, found = outcomes
    outcome, case = found[number], found[number]["case"]
    wanted, losses = train_plainly(case.loss, case.batches(), case.own_passes)
    assert outcome["losses"] == pytest.approx(losses, abs=1e-4), case
    torch.testing.assert_close(torch.load(folder / f"{number}.pt"), wanted.state_dict(), atol=1e-4, rtol=0)

    held_out, size = rows(16, seed=1), 16 if case.loss in SPLITTING else BATCH // case.own_passes
    parts = [plain_loss(case.loss, wanted.eval(), held_out[at : at + size]).item() for at in range(0, 16, size)]
    assert outcome["held_out"] == pytest.approx(sum(parts) / len(parts), abs=1e-4), case

    for workers, plan in outcome["refused"]:
        assert case.loss not in SPLITTING, case
        cuts = "pp" in plan or "micro_batch" in plan
        replicas = workers // plan.get("tp", 1)
        assert cuts or (replicas > BATCH // case.own_passes if case.loss == "normalised" else replicas > 1), case
