"""Trains a small model on a mesh of data x tensor ranks, and prints what the first rank saw."""

import json
import math
import sys

import proa
from proa import distributed, nn
from proa.distributed import Replicate, Shard

shape, wrap = json.loads(sys.argv[1]), proa.compile if sys.argv[2] == "compiled" else lambda f: f
distributed.launch(math.prod(shape))
mesh = distributed.Mesh(shape, ("data", "tensor"))
if "fails" in sys.argv and distributed.rank() == 1:
    raise RuntimeError("one rank failed")

model = nn.Sequential(
    nn.Linear(6, 8), nn.gelu, nn.Linear(8, 6), nn.LayerNorm(6), lambda x: proa.sort(x)
)
distributed.parallelize(model, mesh, {"0": "columns", "2": "rows"}, shard_weights=True)
optimizer = proa.optim.AdamW(model, 0.01, max_grad_norm=0.1)
step = wrap(lambda x: optimizer.minimize(lambda: nn.mse_loss(model(x), proa.sin(x))))
batches = [
    distributed.shard_tensor(proa.random.normal((4, 6)), mesh, [Shard(0), Replicate()])
    for _ in range(3)
]
seen = dict(
    losses=[step(x).item() for x in batches],
    third=wrap(lambda x: (x * 50).astype(proa.int64).sum(0) // 3)(batches[0]).tolist(),
    weight=model[0].weight.tolist(),
    pieces=[
        distributed.local_shape(x)
        for x in (batches[0], model[0].weight, optimizer.state_dict()["0.mean"])
    ],
)
if distributed.rank() == 0:
    print(json.dumps(seen))
