"""How far training has come."""

from dataclasses import dataclass

LOSS_WINDOW = 10


@dataclass(frozen=True)
class Progress:
    step: int = 0
    # Batches into the order of samples. It runs ahead of the step once a forked copy has left some of its own out.
    position: int = 0
    finished_early: bool = False
    recent_losses: tuple[float, ...] = ()

    def after(self, steps: int, loss: float, target_loss: float | None) -> "Progress":
        losses = (*self.recent_losses, loss)[-LOSS_WINDOW:]
        reached = target_loss is not None and len(losses) == LOSS_WINDOW and sum(losses) / LOSS_WINDOW <= target_loss
        return Progress(self.step + steps, self.position + steps, reached, losses)
