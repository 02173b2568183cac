"""Is mine faster, and is it right? It runs on the GPU if PyTorch has one."""

import torch

import flopwatch

x = torch.randn(1024, 1024, device="cuda" if torch.cuda.is_available() else "cpu")


def by_hand(x):
    powers = (x - x.amax(1, keepdim=True)).exp()
    return powers / powers.sum(1, keepdim=True)


run = flopwatch.race(
    {"by hand": by_hand, "built in": lambda x: x.softmax(1)},
    args=(x,),
    reference=lambda x: x.double().softmax(1),
    budget=0.3,
)
print(run)
run.raise_on_failure()
