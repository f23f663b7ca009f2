"""The README's plot, from the table on the performance page."""

import re

import pygal


def speed_plot(page: str) -> str:
    table = page.partition("| A chain of ten")[2].partition("\n\n")[0]
    rows = [(name.replace("`", ""), text) for name, text in re.findall(r"(?m)^\| (.+) \| ([\d.-]+) s", table)][::-1]
    sizes = {f"{part}_font_size": 14 for part in ("label", "major_label", "value")}
    style = pygal.style.Style(background="white", plot_background="white", font_family="sans-serif", **sizes)
    chart = pygal.HorizontalBar(style=style, js=[], width=760, height=260, explicit_size=True, show_legend=False)
    chart.uuid, chart.title, chart.truncate_label = "speed", "Seconds for ten tasks in a chain, on real pods", -1
    chart.print_values, chart.print_values_position, chart.show_x_labels = True, "top", False
    chart.x_labels, chart.range = [name for name, _ in rows], (0, 45)
    bars = [
        {"value": float(text.partition("-")[0]), "color": "#1a7f64" if "Dagwright" in name else "#9aa4b0"}
        for name, text in rows
    ]
    chart.add("", bars, formatter=lambda seconds: f"\N{EM SPACE}\N{EM SPACE}{seconds:g}")
    # Its comments hold the date, and its script is for tooltips.
    return re.sub(r"(?s)<!--.*?-->|<script.*?</script>", "", chart.render(is_unicode=True)) + "\n"
