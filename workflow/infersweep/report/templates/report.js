"use strict";
const PAGE_ROWS = 25;
const MOST_CHOICES = 40;
const collator = new Intl.Collator("en", { numeric: true });

// Strings become text nodes, so that no name or log line is ever read as markup.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function shown(value, kind) {
  if (kind === "label") return value === null ? "" : String(value);
  if (value === null) return "N/A";
  if (kind === "share") return `${(value * 100).toFixed(1)}%`;
  const digits = { minimumSignificantDigits: 3, maximumSignificantDigits: 3 };
  return value.toLocaleString("en", value >= 99.95 || !value ? { maximumFractionDigits: 0 } : digits);
}

function ascending(one, other) {
  const numeric = typeof one === "number" && typeof other === "number";
  return numeric ? one - other : collator.compare(one, other);
}

function setUpExplorer(section) {
  const { columns, rows, lines, status } = JSON.parse(section.querySelector("script").textContent);
  const base = section.closest("article").dataset.base;
  const search = section.querySelector("input");
  const [previous, next] = section.querySelectorAll(".pager button");
  const choices = new Map();
  let page = 0, sortBy = null, direction = 1;

  function matches(row, words) {
    row.text ??= [row.name, ...row.cells.filter((_, index) => columns[index].kind === "label")]
      .join(" ").toLowerCase();
    return words.every((word) => row.text.includes(word))
      && [...choices].every(([index, value]) => String(row.cells[index]) === value);
  }

  function order(one, other) {
    const [a, b] = [one.cells[sortBy], other.cells[sortBy]];
    if (a === null || b === null) return (a === null) - (b === null);
    return direction * ascending(a, b);
  }

  function details(row) {
    const links = row.links.map((index) => {
      const [label, path] = lines[index].split("\t");
      return element("a", { href: base + path.replace("*", encodeURIComponent(row.name)) }, label);
    });
    const parts = row.details.flatMap(([title, ...text]) => [
      element("h3", {}, lines[title]),
      element("pre", {}, text.map((index) => lines[index]).join("\n")),
    ]);
    const content = element("div", {}, element("h3", {}, row.name), ...links, ...parts);
    return element("tr", { className: "details" }, element("td", { colSpan: columns.length }, content));
  }

  function line(row) {
    const cells = row.cells.map((value, index) => {
      const { kind } = columns[index];
      const tone = `pill ${String(value).split(",")[0]}`;
      const content = index === status ? element("span", { className: tone }, value) : shown(value, kind);
      return element("td", { className: kind === "label" ? "" : "number" }, content);
    });
    const made = element("tr", { className: "point", tabIndex: 0, ariaExpanded: "false" }, ...cells);
    made.onclick = () => {
      const open = made.ariaExpanded === "true";
      if (open) made.nextSibling.remove(); else made.after(details(row));
      made.ariaExpanded = String(!open);
    };
    made.onkeydown = (event) => { if (event.key === "Enter") made.click(); };
    return made;
  }

  function draw(toPage) {
    const words = search.value.toLowerCase().split(/\s+/);
    const kept = rows.filter((row) => matches(row, words));
    if (sortBy !== null) kept.sort(order);
    page = toPage;
    const first = page * PAGE_ROWS, last = Math.min(first + PAGE_ROWS, kept.length);
    section.querySelector("tbody").replaceChildren(...kept.slice(first, last).map(line));
    section.querySelector("output").value = kept.length
      ? `${first + 1}–${last} of ${kept.length.toLocaleString("en")}` : "No point matches.";
    previous.disabled = page === 0;
    next.disabled = last === kept.length;
  }

  const headings = columns.map((column, index) => {
    const button = element("button", {}, column.title);
    button.onclick = () => {
      direction = sortBy === index ? -direction : 1;
      sortBy = index;
      for (const heading of headings) heading.removeAttribute("aria-sort");
      headings[index].setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
      draw(0);
    };
    return element("th", { className: column.kind === "label" ? "" : "number" }, button);
  });
  section.querySelector("thead").append(element("tr", {}, ...headings));

  columns.forEach((column, index) => {
    const values = [...new Set(rows.map((row) => row.cells[index]))].filter((value) => value !== null);
    if (column.kind !== "label" || values.length < 2 || values.length > MOST_CHOICES) return;
    const options = values.sort(ascending).map((value) => new Option(value, value));
    const select = element("select", { ariaLabel: column.title }, new Option(`${column.title}: all`), ...options);
    select.onchange = () => {
      if (select.selectedIndex) choices.set(index, select.value); else choices.delete(index);
      draw(0);
    };
    section.querySelector(".filters").append(select);
  });
  search.oninput = () => draw(0);
  previous.onclick = () => draw(page - 1);
  next.onclick = () => draw(page + 1);
  draw(0);
}

function setUpViews(select) {
  select.onchange = () => {
    for (const figure of select.closest("section").querySelectorAll("[data-view]")) {
      figure.hidden = figure.dataset.view !== select.value;
    }
  };
  select.onchange();
}

// Pointing at a mark describes it, and pointing at a legend's entry picks its variant out.
function setUpPointer(figure) {
  const tip = document.getElementById("tip");
  const colours = (mark) => [mark.getAttribute("fill"), mark.getAttribute("stroke")];
  figure.onpointermove = figure.onpointerleave = (event) => {
    const target = event.type === "pointermove" ? event.target : figure;
    const label = target.closest(".role-mark > [aria-label]")?.getAttribute("aria-label");
    tip.hidden = !label;
    tip.textContent = label ?? "";
    tip.style.left = `${Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 16)}px`;
    tip.style.top = `${event.clientY + 16}px`;
    const entry = target.closest(".role-legend-symbol, .role-legend-label")?.parentNode;
    const symbol = entry?.querySelector(".role-legend-symbol path");
    const colour = symbol && colours(symbol).find((value) => value?.startsWith("#"));
    for (const mark of figure.querySelectorAll(".role-mark > *")) {
      mark.classList.toggle("dimmed", Boolean(colour) && !colours(mark).includes(colour));
    }
  };
}

document.querySelectorAll(".explorer").forEach(setUpExplorer);
document.querySelectorAll("select.views").forEach(setUpViews);
document.querySelectorAll("figure").forEach(setUpPointer);
