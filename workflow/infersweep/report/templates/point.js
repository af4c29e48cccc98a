"use strict";
// Draws a point's plots on one time axis, at the width that they have.
const COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#999933", "#888888"];
const HEIGHT = 140, LEFT = 52, RIGHT = 12, TOP = 8, BOTTOM = 22;
const { plots, window: steady } = JSON.parse(document.querySelector("script[type='application/json']").textContent);
const holder = document.querySelector(".plots");
const times = plots.flatMap(({ lines = [] }) => lines.flatMap(([, at]) => at));
const start = Math.min(0, ...times), end = Math.max(...times, ...steady ?? [], start + 1e-3);

const shown = (value) => value.toLocaleString("en", value >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 });
const colour = (index) => COLOURS[index % COLOURS.length];

function made(tag, attributes, ...children) {
  const isHtml = ["figure", "figcaption", "p", "span", "b"].includes(tag);
  const node = isHtml ? document.createElement(tag) : document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function ticks(highest, most) {
  const power = 10 ** Math.floor(Math.log10(highest / most));
  const step = power * [1, 2, 5, 10].find((factor) => highest / (factor * power) <= most);
  return Array.from({ length: Math.floor(highest / step) + 1 }, (_, index) => index * step);
}

function drawn({ title, lines, limit }, width) {
  const peak = Math.max(...lines.flatMap(([, , values]) => values));
  const hasLimit = limit && limit < 5 * peak;
  const highest = Math.max(peak, hasLimit ? limit : 0) * 1.08 || 1;
  const x = (at) => LEFT + (at - start) / (end - start) * (width - LEFT - RIGHT);
  const y = (value) => HEIGHT - BOTTOM - value / highest * (HEIGHT - TOP - BOTTOM);
  const across = (value, kind) => made("line", { x1: LEFT, x2: width - RIGHT, y1: y(value), y2: y(value), class: kind });
  const svg = made("svg", { width, height: HEIGHT, role: "img", "aria-label": title });
  if (steady) {
    svg.append(made("rect", { x: x(steady[0]), width: x(steady[1]) - x(steady[0]), y: TOP, height: y(0) - TOP, class: "steady" }));
  }
  for (const value of ticks(highest, 4)) {
    svg.append(across(value, "grid"), made("text", { x: LEFT - 6, y: y(value) + 4, "text-anchor": "end" }, shown(value)));
  }
  for (const at of ticks(end, Math.floor(width / 70))) {
    svg.append(made("text", { x: x(at), y: HEIGHT - 5, "text-anchor": "middle" }, `${shown(at)} s`));
  }
  if (hasLimit) {
    svg.append(across(limit, "limit"), made("text", { x: width - RIGHT, y: y(limit) + 13, "text-anchor": "end" }, "SLO"));
  }
  lines.forEach(([, at, values], index) => {
    const points = at.map((moment, step) => [x(moment), y(values[step])]);
    svg.append(made("polyline", { points: points.join(" "), stroke: colour(index) }));
    for (const [cx, cy] of points.length <= 20 ? points : []) svg.append(made("circle", { cx, cy, r: 2, fill: colour(index) }));
  });
  svg.append(made("line", { y1: TOP, y2: y(0), class: "cursor", visibility: "hidden" }));
  svg.onpointermove = (event) => {
    const share = (event.clientX - svg.getBoundingClientRect().left - LEFT) / (width - LEFT - RIGHT);
    const moment = start + Math.min(Math.max(share, 0), 1) * (end - start);
    pointAt(moment, x(moment));
  };
  svg.onpointerleave = () => pointAt(null, 0);
  return svg;
}

// One cursor runs through all the plots, and each caption gives its values there.
function pointAt(moment, position) {
  plots.forEach(({ lines = [] }, index) => {
    const figure = holder.children[index], cursor = figure.querySelector(".cursor");
    for (const name of ["x1", "x2"]) cursor?.setAttribute(name, position);
    cursor?.setAttribute("visibility", moment === null ? "hidden" : "visible");
    figure.querySelectorAll("figcaption span").forEach((label, line) => {
      const [name, at, values] = lines[line], away = at.map((each) => Math.abs(each - moment));
      label.textContent = moment === null ? name : `${name} ${shown(values[away.indexOf(Math.min(...away))])}`;
    });
  });
}

function draw() {
  holder.replaceChildren(...plots.map(({ title, lines = [] }) => {
    const names = lines.map(([name], index) => made("span", { style: `--colour: ${colour(index)}` }, name));
    return made("figure", {}, made("figcaption", {}, made("b", {}, title), ...names));
  }));
  const width = holder.firstChild.clientWidth;
  plots.forEach((plot, index) => {
    const absent = made("p", { class: "notice invalid" }, `Withheld: ${plot.withheld}`);
    holder.children[index].append(plot.withheld ? absent : drawn(plot, width));
  });
}

draw();
addEventListener("resize", draw);
