"""Find the best tile for a transpose. Tiles that leave a remainder are wrong, and are caught."""

import numpy as np

import flopwatch


def transpose(x, out, tile):
    whole = range(0, len(x) - tile + 1, tile)
    for i in whole:
        for j in whole:
            out[j : j + tile, i : i + tile] = x[i : i + tile, j : j + tile].T


x = np.random.default_rng(0).standard_normal((512, 512))
run = flopwatch.tune(
    transpose,
    space={"tile": [16, 64, 100, 128, 512]},
    args=(x, np.empty_like(x)),
    outputs=[1],
    reference=lambda x, out: x.T,
    budget=0.2,
)
print(run)
print("best:", run.best.config)
