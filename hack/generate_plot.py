"""The README's plot, from the table on the performance page, which `make bench BENCH=ahead:peers` prints."""

import re

import pygal

TABLE_TITLE = "A chain of ten trivial tasks"


def speed_plot(page: str) -> str:
    table = page.partition(f"| {TABLE_TITLE} |")[2].partition("\n\n")[0]
    rows = [(name.replace("`", ""), float(text)) for name, text in re.findall(r"(?m)^\| (.+) \| ([\d.]+)", table)]
    rows.reverse()
    sizes = {f"{part}_font_size": 14 for part in ("label", "major_label", "value")}
    style = pygal.style.Style(background="white", plot_background="white", font_family="sans-serif", **sizes)
    height = 85 + 35 * len(rows)
    chart = pygal.HorizontalBar(style=style, js=[], width=760, height=height, explicit_size=True, show_legend=False)
    chart.uuid, chart.title, chart.truncate_label = "speed", "Seconds for ten tasks in a chain", -1
    chart.print_values, chart.print_values_position, chart.show_x_labels = True, "top", False
    chart.x_labels, chart.range = [name for name, _ in rows], (0, 1.125 * max(seconds for _, seconds in rows))
    bars = [{"value": seconds, "color": "#1a7f64" if "Dagwright" in name else "#9aa4b0"} for name, seconds in rows]
    chart.add("", bars, formatter=lambda seconds: f"\N{EM SPACE}\N{EM SPACE}{seconds:.1f}")
    # Its comments hold the date, and its script is for tooltips.
    return re.sub(r"(?s)<!--.*?-->|<script.*?</script>", "", chart.render(is_unicode=True)) + "\n"
