"""Draws the totals in sales.json as chart.png."""

import json
from pathlib import Path

from matplotlib.figure import Figure

sales: dict[str, float] = json.loads(Path("sales.json").read_text(encoding="utf-8"))
figure = Figure(figsize=(7, 3.5), layout="constrained")
axes = figure.subplots()
axes.bar_label(axes.bar(list(sales), list(sales.values())))
axes.set_ylabel("Sales")
axes.margins(y=0.1)
figure.savefig("chart.png", dpi=150)
