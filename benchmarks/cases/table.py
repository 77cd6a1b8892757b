"""The costs as a Markdown table, and the test for one that grows faster than its job."""

from cases.bench import SIZES

SLACK, NOISE = 1.5, 0.1
UNNOTICED = {"cpu": 0.002, "megabytes": 20}
HEADER = "Feature", "Through", "Usual job", "Small", "Usual", "Tenfold", "Job grows", "CPU grows", "Too fast"
LEGEND = (
    "Each size gives wall time / CPU time / peak memory, which for API and live rows are the daemon's. Growth is from "
    "usual to tenfold. A cost is too fast if it ends 1.5 times above the line through its small and usual sizes."
)


def outgrows(row):
    """The costs at fault. A line through two sizes, and no plain ratio, since start-up would hide the growth."""
    if len(row) < len(SIZES):
        return []
    jobs, costs = zip(*(row[size] for size in SIZES), strict=True)
    first, second, third = (job.amount for job in jobs)
    steps, found = (third - second) / (second - first) if second > first else 0, []
    for field, unnoticed in UNNOTICED.items():
        small, usual, tenfold = (getattr(cost, field) for cost in costs)
        if tenfold > SLACK * (max(small, usual) + steps * max(usual - small, NOISE * usual)) + unnoticed:
            found.append({"cpu": "CPU", "megabytes": "memory"}[field])
    return found


def _cells(row):
    sizes = [str(row[size][1]) if size in row else "" for size in SIZES]
    job, cost = row.get("usual") or next(iter(row.values()))
    text = f"{job.amount:,} {job.unit}" + f" among {job.among}" * bool(job.among)
    if len(row) < len(SIZES):
        return text, *sizes, "", "", ""
    larger, dearer = row["tenfold"]
    return text, *sizes, f"{larger.amount / job.amount:.1f}x", f"{dearer.cpu / cost.cpu:.1f}x", ", ".join(outgrows(row))


def markdown(rows):
    lines = [HEADER, *((*key, *_cells(row)) for key, row in rows.items())]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    table = ("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)
    return "\n".join([*table, "", LEGEND])
