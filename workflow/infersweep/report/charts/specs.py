"""Vega-Lite specifications. Each takes plain rows, with a `tip` that describes the mark."""

import textwrap
from collections.abc import Sequence

from infersweep.report.charts.drawing import COLOURS, FAINT, HEIGHT, INK, MISS, WIDTH, Palette, Spec

_TIP = {"description": {"field": "tip"}}
_DOT = {"type": "point", "filled": True, "size": 55, "opacity": 1}
_LOG_ABOVE = 12  # values that span a greater factor than this get a logarithmic axis
_MOST_TICKS = 12
_LONGEST_TITLE = 32  # of a line of an axis's title, in letters
_LONGEST_LABEL = 160  # in pixels
_CROSS = {
    "type": "point",
    "shape": "M-1,-1L1,1M-1,1L1,-1",
    "size": 130,
    "color": MISS,
    "opacity": 1,
}
_SIGNED = "(datum.value > 0 ? '+' : '') + datum.label"


def against_load(
    rows: list[Spec],
    load_title: str,
    y: Spec,
    palette: Palette,
    threshold: float | None = None,
    limit: float | None = None,
) -> Spec:
    """Rows: variant, load, value, low, high, knee, misses. `limit` is the SLO's."""
    loads = sorted({row["load"] for row in rows})
    x = _quantity("load", load_title, {"nice": False, "zero": False, "padding": 14})
    if loads[-1] > 4 * loads[0] > 0:
        x["scale"]["type"] = "log"
    if len(loads) <= _MOST_TICKS:
        x["axis"] = {
            "values": loads,
            "format": ",~g",
            "labelOverlap": "greedy",
            "labelSeparation": 6,
        }
    place, colour = {"x": x, "y": y}, {"color": palette.colour()}
    layers = [
        *_no_change("y", threshold),
        _layer({"type": "line", "strokeWidth": 1.8}, place, colour),
        _interval(place, "y", colour),
        _where("knee", _layer({"type": "point", "size": 300, "strokeWidth": 1.2}, place, colour)),
        _layer(_DOT, place, colour, {"shape": palette.shape()}, _TIP),
        *_slo(rows, place, "y", limit),
    ]
    return _chart(rows, layers)


def by_row(
    rows: list[Spec],
    x: Spec,
    palette: Palette,
    threshold: float | None = None,
    limit: float | None = None,
) -> Spec:
    """Rows: row, variant, value, low, high. Bars from zero, or dots about a threshold band."""
    names = list({row["row"]: None for row in rows})
    grouped = len(names) < len(rows)
    axis = {"title": None, "ticks": False, "domain": False, "labelPadding": 8, "labelColor": INK}
    # A scenario's labels stand one under another, so that a phone has room for the bars.
    axis |= {"labelExpr": "split(datum.label, ', ')", "labelLimit": _LONGEST_LABEL}
    parts = [name.split(", ") for name in names]
    lines, letters = max(map(len, parts)), max(len(part) for each in parts for part in each)
    axis |= {"labelOffset": -6 * (lines - 1)}
    scale = {"type": "band", "paddingInner": 0.25, "paddingOuter": 0.15}
    y = {"field": "row", "type": "nominal", "sort": names, "axis": axis, "scale": scale}
    place: Spec = {"x": x, "y": y}
    if grouped:
        place["yOffset"] = {"field": "variant", "sort": list(palette.variants)}
    legend = any(row["row"] != row["variant"] for row in rows)
    colour = {"color": palette.colour(legend)}
    if threshold is None:
        layers = [_layer({"type": "bar"}, place, colour, _TIP), _interval(place, "x", {})]
    else:
        dots = _layer(_DOT, place, colour, {"shape": palette.shape(legend)}, _TIP)
        layers = [*_no_change("x", threshold), _interval(place, "x", colour), dots]
    lanes = len({row["variant"] for row in rows}) if grouped else 1
    width = WIDTH + 40 - min(6 * letters, _LONGEST_LABEL)
    size = {"width": width, "height": max(50, len(names) * (12 + 12 * max(lanes, lines)))}
    return _chart(rows, [*layers, *_slo(rows, place, "x", limit)]) | size


def pareto(
    rows: list[Spec], x_title: str, y_title: str, palette: Palette, limit: float | None
) -> Spec:
    """Rows: variant, x, y, own (on the variant's frontier), best (on the overall one), load."""
    place = {
        "x": _quantity("x", x_title, {"zero": False, "padding": 20}),
        "y": _quantity("y", y_title, {}),
    }
    colour = {"color": palette.colour()}
    halo = {"type": "line", "strokeWidth": 9, "color": "#e3e8ee", "strokeCap": "round"}
    faded = {"opacity": {"condition": {"test": "datum.own", "value": 1}, "value": 0.35}}
    words = {"type": "text", "dx": 8, "dy": -8, "align": "left", "fontSize": 10, "color": FAINT}
    layers = [
        _where("best", _layer(halo | {"strokeJoin": "round"}, place)),
        _where("own", _layer({"type": "line"}, place, colour)),
        _layer(_DOT, place, colour, faded, {"shape": palette.shape()}, _TIP),
        _where("best", _layer(words, place, {"text": {"field": "load"}})),
        *_slo(rows, place, "x", limit),
    ]
    return _chart(rows, layers) | {"width": palette.width, "height": 320}


def best_so_far(rows: list[Spec], y: Spec) -> Spec:
    """Rows: hours, value."""
    x = _quantity("hours", "GPU time (GPU-hours)", {"zero": True})
    place, colour = {"x": x, "y": y}, {"color": COLOURS[0]}
    line = _layer({"type": "line", "interpolate": "step-after"} | colour, place)
    return _chart(rows, [line, _layer(_DOT | {"size": 30} | colour, place, _TIP)])


def over_runs(rows: list[Spec], marks: list[Spec], x: Spec, y: Spec, palette: Palette) -> Spec:
    """Rows: variant, run, value. Marks: run, text, worse. `x` gives a title and an order."""
    axis = {"labelAngle": -45, "labelOverlap": "greedy", "labelLimit": 80, "labelSeparation": 2}
    at = {"x": {"field": "run", "type": "ordinal", "title": x["title"], "axis": axis}}
    at["x"]["scale"] = {"domain": x["sort"]}
    place, colour = at | {"y": y}, {"color": palette.colour()}
    tone = {"color": {"condition": {"test": "datum.worse", "value": MISS}, "value": INK}}
    changes: Spec = {"data": {"values": marks}}
    words = {"type": "text", "baseline": "bottom", "dy": -2, "fontWeight": "bold"}
    layers = [
        _layer({"type": "line", "strokeWidth": 1.4}, place, colour),
        _layer(_DOT | {"size": 22}, place, colour, _TIP),
        changes | _layer({"type": "rule", "strokeDash": [5, 4]}, at, tone),
        changes | _layer(words, at, tone, {"y": {"value": 0}, "text": {"field": "text"}}),
    ]
    return _chart(rows, layers) | {"width": palette.width, "height": 240}


def distribution(rows: list[Spec], title: str, palette: Palette) -> Spec:
    """Rows: variant, value, share."""
    x = value_axis(rows, title, from_zero=False)
    y = _quantity("share", "Requests at or below (%)", {"domain": [0, 100]})
    order = {"order": {"field": "share"}, "strokeDash": palette.dash()}
    line = _layer({"type": "line"}, {"x": x, "y": y, "color": palette.colour()}, order)
    return _chart(rows, [line])


def heat_map(rows: list[Spec], x: Spec, y: Spec, title: str, values: Sequence[float]) -> Spec:
    """Rows: x, y, value, text. `x` and `y` give an axis's title and its order.

    `values` are those of all the maps that share its colours.
    """
    axis = {
        "ticks": False,
        "domain": False,
        "labelPadding": 6,
        "labelLimit": 90,
        "labelOverlap": True,
    }
    columns, lines = len(x["sort"]), len(y["sort"])
    step = max(12, min(84, WIDTH // columns))
    upright = max(map(len, x["sort"])) * 6.5 + 4 > step
    place = {
        "x": {"field": "x", "type": "ordinal", **x, "axis": axis | {"labelAngle": -60 * upright}},
        "y": {"field": "y", "type": "ordinal", **y, "axis": axis},
    }
    fill = _quantity(
        "value",
        title,
        {"scheme": "blues", "domain": [min(values), max(values)]},
        legend={"gradientLength": 220},
    )
    dark = {"test": f"datum.value > {(min(values) + max(values)) / 2}", "value": "white"}
    words = {"text": {"field": "text"}, "color": {"condition": dark, "value": "black"}}
    layers = [_layer({"type": "rect", "stroke": "white"}, place, {"fill": fill}, _TIP)]
    if step >= 40:
        layers.append(_layer({"type": "text", "fontSize": 11}, place, words))
    return _chart(rows, layers) | {
        "width": step * columns,
        "height": (30 if lines < 12 else 14) * lines,
    }


def value_axis(
    rows: list[Spec],
    title: str,
    from_zero: bool = True,
    log: bool = True,
    limit: float | None = None,
) -> Spec:
    """Wide enough for the values and for modest intervals; a huge one is cut at the edge."""
    values = [row["value"] for row in rows]
    lowest = max(min(row.get("low") or row["value"] for row in rows), min(values) / 1.5)
    highest = min(max(row.get("high") or row["value"] for row in rows), max(values) * 1.5)
    if limit:
        values.append(limit)
        lowest, highest = min(lowest, limit), max(highest, limit * 1.05)
    if log and max(values) > _LOG_ABOVE * min(values) > 0:
        domain = [lowest / 1.15, highest * 1.15]
        steps = (1, 2, 5) if highest < 2000 * lowest else (1,)
        ticks = [step * 10.0**power for power in range(-4, 10) for step in steps]
        axis = {"values": [t for t in ticks if domain[0] <= t <= domain[1]], "format": ",~g"}
        scale = {"type": "log", "domain": domain, "nice": False, "clamp": True}
        return _quantity("value", f"{title}, log scale", scale, axis=axis)
    domain = [0 if from_zero else lowest * 0.98, highest * 1.02 or 1]
    return _quantity("value", title, {"domain": domain, "nice": True, "clamp": True})


def change_axis(rows: list[Spec], title: str, threshold: float) -> Spec:
    """For changes in per cent. It takes in the threshold's band, and cuts a huge interval."""
    band, values = threshold * 100, [row["value"] for row in rows]
    reach = max(10, 3 * band, *map(abs, values))
    ends = [row[end] for row in rows for end in ("low", "high") if row[end] is not None]
    lowest = max(min([-1.5 * band, -1, *values, *ends]), min(values) - reach, -100)
    highest = min(max([1.5 * band, 1, *values, *ends]), max(values) + reach)
    scale = {"domain": [min(lowest, -band), max(highest, band)], "nice": True, "clamp": True}
    return _quantity("value", title, scale, axis={"tickCount": 6, "labelExpr": _SIGNED})


def _quantity(field: str, title: str, scale: Spec, **more: Spec) -> Spec:
    ticks = {} if more else {"axis": {"tickCount": 6}}
    lines = title if "legend" in more else textwrap.wrap(title, _LONGEST_TITLE)
    return {"field": field, "type": "quantitative", "title": lines, "scale": scale, **ticks, **more}


def _layer(mark: Spec, *channels: Spec) -> Spec:
    encoding = {name: channel for part in channels for name, channel in part.items()}
    return {"mark": {**mark, "aria": "description" in encoding}, "encoding": encoding}


def _where(flag: str, layer: Spec) -> Spec:
    return {"transform": [{"filter": f"datum.{flag}"}], **layer}


def _interval(place: Spec, along: str, colour: Spec) -> Spec:
    ends = {along: {**place[along], "field": "low"}, f"{along}2": {"field": "high"}}
    rule = _layer(
        {"type": "rule", "strokeWidth": 1.4, "opacity": 0.6, "color": INK}, place, ends, colour
    )
    return _where("low != null", rule)


def _slo(rows: list[Spec], place: Spec, along: str, limit: float | None) -> list[Spec]:
    """A cross on each mark that misses the SLO, and a dashed line at its limit."""
    crosses = [_where("misses", _layer(_CROSS, place))] * any(row.get("misses") for row in rows)
    if limit is None:
        return crosses
    once: Spec = {"data": {"values": [{}]}}
    at = {along: {"datum": limit, "type": "quantitative"}}
    words = {"type": "text", "text": "SLO", "color": MISS, "align": "left", "baseline": "bottom"}
    corner = {"x": {"value": 3}} if along == "y" else {"y": {"value": 0}}
    return [
        *crosses,
        once | _layer({"type": "rule", "color": MISS, "strokeDash": [5, 4]}, at),
        once | _layer(words | {"dy": -2}, at, corner),
    ]


def _no_change(along: str, threshold: float | None) -> list[Spec]:
    if threshold is None:
        return []
    once: Spec = {"data": {"values": [{}]}}
    band = threshold * 100
    edges = {along: {"datum": -band, "type": "quantitative"}, f"{along}2": {"datum": band}}
    zero = {along: {"datum": 0, "type": "quantitative"}}
    return [
        once | _layer({"type": "rect", "color": "#e3e8ee", "opacity": 0.7}, edges),
        once | _layer({"type": "rule", "color": FAINT}, zero),
    ]


def _chart(rows: list[Spec], layers: list[Spec]) -> Spec:
    return {"data": {"values": rows}, "width": WIDTH, "height": HEIGHT, "layer": layers}
