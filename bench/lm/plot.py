"""Draws docs/figures/language_model.svg from the figures in docs/performance.md.

It needs matplotlib.
"""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).resolve().parents[2] / "docs"
# How each method's row starts, and its label with the label's offset.
METHODS = {
    "DDP with AdamW": ("DDP, AdamW", (-8, 0)),
    "DDP with Muon": ("DDP, Muon", (-8, 0)),
    "torchft's DiLoCo": ("torchft, DiLoCo", (8, 0)),
    "easgd's blocking": ("easgd, diloco, fp32", (0, -34)),
    "easgd's `async_diloco`": ("easgd, async_diloco, int4", (-24, -18)),
    "The same with `int2`": ("easgd, async_diloco, int2", (8, 6)),
}


def main() -> None:
    text = (DOCS / "performance.md").read_text().split("## A language model")[1]
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "easgd"})
    figure, axes = plt.subplots(figsize=(7, 3.4), layout="constrained")
    for start, (label, offset) in METHODS.items():
        row = next(line for line in text.splitlines() if line.startswith(f"| {start}"))
        numbers = re.findall(r"[\d.]+", row.split("|", 2)[2].replace(",", ""))
        loss, low, high, mib = map(float, numbers)
        colour = "tab:blue" if label.startswith("easgd") else "dimgrey"
        axes.errorbar(mib, loss, [[loss - low], [high - loss]], fmt="o", color=colour, capsize=3)
        axes.annotate(
            label,
            (mib, loss),
            offset,
            textcoords="offset points",
            color=colour,
            ha="right" if offset[0] == -8 else "left" if offset[0] else "center",
            va="center",
        )
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.set_xlabel("Each worker's traffic over the whole run, in MiB")
    axes.set_ylabel("Held-out loss (lower is better)")
    axes.set_title("8 workers, equal tokens, 3 seeds. Every DiLoCo has Muon inside.", size=10)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "figures/language_model.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
