"""The quantized matmul beside cuBLAS, on layers and row counts that are drawn afresh at each run."""

import models
from formats import product
from operands import Cases, dense
from quantized import multiplying

DRAWS = 24


def drawn(layers: dict[str, models.Model], fewest_rows: int, most_rows: int) -> Cases:
    for _ in range(DRAWS):
        m, (n, k) = models.draw_rows(fewest_rows, most_rows), models.draw_layer(layers)
        ours = {"nf4": multiplying("nf4", m, n, k), "int4": product("int4 g128", m, n, k)}
        yield f"M={m} N={n} K={k}", {"cuBLAS bf16": dense(m, n, k), **ours}


def sweep() -> Cases:
    return drawn(models.LARGE, 129, 8192)


def small_sweep() -> Cases:
    return drawn(models.SMALL, 17, 256)
