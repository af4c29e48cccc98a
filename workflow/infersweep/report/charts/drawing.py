"""The look that all charts share, and the step from Vega-Lite to SVG."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from infersweep.errors import printable

Spec = dict[str, Any]

# A chart and its axes fit a phone at full size. A wide one is drawn a second time for phones.
WIDTH, HEIGHT = 290, 200
WIDE = 900
# report.css finds these colours by their values, and turns them for a dark page.
INK, FAINT, MISS = "#1f2933", "#5f6b7a", "#c0262d"
# Okabe and Ito's colours, then Paul Tol's. Shapes and dashes tell variants apart as well.
COLOURS = (
    "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9",
    "#222222", "#882255", "#999933", "#332288", "#44AA99", "#888888",
)  # fmt: skip
_SHAPES = ("circle", "square", "triangle-up", "diamond", "triangle-down", "cross", "triangle-right")
_FONT = "Liberation Sans, Arial, Helvetica, sans-serif"  # vl-convert brings the first with it
_CONFIG = {
    "font": _FONT,
    "view": {"stroke": None},
    # Room for the wider letters of a viewer that lacks these fonts.
    "padding": {"left": 4, "top": 5, "right": 8, "bottom": 5},
    "axis": {
        "domainColor": "#c9d0d8",
        "tickColor": "#c9d0d8",
        "gridColor": "#edf0f3",
        "labelColor": FAINT,
        "labelFontSize": 11,
        "labelLimit": 340,
        "titleColor": FAINT,
        "titleFontSize": 12,
        "titleFontWeight": "normal",
        "titlePadding": 8,
    },
    "legend": {
        "orient": "bottom",
        "labelFontSize": 12,
        "labelColor": INK,
        "labelLimit": 300,
        "titleColor": FAINT,
        "titleFontWeight": "normal",
        "titleLimit": 300,
        "offset": 12,
    },
    "title": {
        "anchor": "start",
        "color": INK,
        "fontSize": 14,
        "offset": 12,
        "limit": 340,
        "subtitleColor": FAINT,
        "subtitleFontSize": 11,
    },
    "header": {"labelFontSize": 12, "labelColor": INK},
}


@dataclass(frozen=True)
class Palette:
    """Each variant keeps its colour and shape from chart to chart."""

    variants: Sequence[str]
    width: int = WIDTH

    def colour(self, legend: bool = True) -> Spec:
        return self._channel(COLOURS, legend)

    def shape(self, legend: bool = True) -> Spec:
        return self._channel(_SHAPES, legend)

    def dash(self) -> Spec:
        return self._channel([[1, 0]] * 6 + [[5, 3]] * 6, True)

    def _channel(self, values: Sequence[Any], legend: bool) -> Spec:
        chosen = [values[index % len(values)] for index in range(len(self.variants))]
        letters = max(map(len, self.variants))
        columns = max(1, self.width // (36 + 7 * letters))
        # The padding leaves room for the wider letters of a viewer that lacks our fonts.
        shown = {
            "title": None,
            "columns": columns,
            "columnPadding": 12 + letters,
            "symbolOpacity": 1,
        }
        return {
            "field": "variant",
            "type": "nominal",
            "scale": {"domain": list(self.variants), "range": chosen},
            "legend": shown if legend and len(self.variants) > 1 else None,
        }


def draw(spec: Spec, title: str, subtitle: str, name: str) -> str:
    import vl_convert

    heading = {"text": title, **({"subtitle": textwrap.wrap(subtitle, 56)} if subtitle else {})}
    whole = _cleaned({**spec, "title": heading, "config": _CONFIG, "background": "white"})
    svg = vl_convert.vegalite_to_svg(whole, allowed_base_urls=[])
    # Vega numbers these across all that a process has drawn.
    ids = dict.fromkeys(re.findall(r'<(?:linearGradient|clipPath) id="(\w+)"', svg))
    for index, old in enumerate(ids):
        svg = svg.replace(f'id="{old}"', f'id="{name}-{index}"')
        svg = re.sub(rf'url\([^"#]*#{old}\)', f"url(#{name}-{index})", svg)
    return svg + "\n"


def _cleaned(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _cleaned(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_cleaned(item) for item in value]
    return printable(value) if isinstance(value, str) else value
