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

// What the reader has chosen lies in the address, so that Back, a reload and a shared link keep it.
const listeners = [];
const state = () => new URLSearchParams(location.hash.slice(1));
const applyState = () => listeners.forEach((listener) => listener());

function choicesOf(node) {
  const articles = [...document.querySelectorAll("article")];
  const prefix = articles.length > 1 ? `${articles.indexOf(node.closest("article")) + 1}.` : "";
  return {
    get: (key) => state().get(prefix + key) ?? "",
    set(changes, isTyping) {
      const next = new URLSearchParams([...state()].filter(([, value]) => value));
      for (const [key, value] of Object.entries(changes)) {
        if (value) next.set(prefix + key, value); else next.delete(prefix + key);
      }
      history[isTyping ? "replaceState" : "pushState"](null, "", `#${next}`);
      applyState();
    },
  };
}

// This file is often forwarded alone, so a link to another file is made only if that is near.
let isAtHome = false;

function makeLinks() {
  for (const link of isAtHome ? document.querySelectorAll("a[data-href]") : []) link.href = link.dataset.href;
  for (const note of document.querySelectorAll(".alone")) note.hidden = isAtHome;
}

function setUpLinks() {
  const home = document.querySelector("main")?.dataset.home;
  const base = document.querySelector("article")?.dataset.base ?? "";
  const look = (event) => document.head.append(element("link", {
    rel: "stylesheet",
    media: "not all",
    href: `${base}pages/report.css`,
    onload: () => { isAtHome = true; makeLinks(); },
    onerror: () => event?.target.replaceWith("It is not here."),
  }));
  if (home !== undefined && location.protocol.startsWith("http")) look();
  else isAtHome = home === undefined || decodeURIComponent(location.pathname.split("/").at(-2)) === home;
  for (const button of document.querySelectorAll(".alone button")) button.onclick = look;
  makeLinks();
}

function setUpExplorer(section) {
  const { columns, rows, lines, status, slo } = JSON.parse(section.querySelector("script").textContent);
  const base = section.closest("article").dataset.base;
  const search = section.querySelector("input");
  const [previous, next] = section.querySelectorAll(".pager button");
  const choices = choicesOf(section), menus = new Map();
  const isLabel = (_, index) => columns[index].kind === "label";
  let drawnFor = null;

  // `name=value` asks for a column's value, and a number for that whole number. An id is found
  // only by its start, since any short word occurs inside some of them.
  function test(word) {
    const [key, value] = word.split(/=(.*)/);
    const index = columns.findIndex(({ title }) => [key, key.replace(/^(load|server\.args|server)\./, "")].includes(title.toLowerCase()));
    if (value !== undefined && index >= 0) {
      return (row) => !value || String(row.cells[index]).toLowerCase().split(", stale")[0] === value;
    }
    const whole = /^[\d.]+$/.test(word) && new RegExp(`(?<![\\d.a-z])${word.replaceAll(".", "\\.")}(?![\\da-z]|\\.\\d)`);
    return (row) => {
      row.text ??= [...row.cells.filter(isLabel), ...(row.about ?? []).map((at) => lines[at])].join(" ").toLowerCase();
      const name = row.name.toLowerCase();
      const isNamed = name === word || (word.length >= 6 && name.split("-").at(-1).startsWith(word));
      return isNamed || (whole ? whole.test(row.text) : row.text.includes(word));
    };
  }

  function details(row) {
    const links = row.links.map((index) => {
      const [label, path] = lines[index].split("\t");
      const link = element("a", { className: "optional" }, label);
      link.dataset.href = base + path.replace("*", encodeURIComponent(row.name));
      return link;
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
      const word = row.withheld?.includes(index) ? "withheld" : [status, slo].includes(index) && value;
      const content = word ? element("span", { className: `pill ${word.split(",")[0]}` }, word) : shown(value, kind);
      return element("td", { className: kind === "label" ? "" : "number" }, content);
    });
    const made = element("tr", { className: "point", tabIndex: 0, ariaExpanded: "false" }, ...cells);
    made.onclick = () => {
      const open = made.ariaExpanded === "true";
      if (open) made.nextSibling.remove(); else made.after(details(row));
      made.ariaExpanded = String(!open);
      makeLinks();
    };
    made.onkeydown = (event) => { if (event.key === "Enter") made.click(); };
    return made;
  }

  function draw() {
    const asked = ["find", "sort", "page", ...[...menus.keys()].map((index) => `only.${columns[index].title}`)].map(choices.get);
    if (drawnFor === (drawnFor = JSON.stringify(asked))) return;
    const [text, sort, page, ...only] = asked;
    search.value = text;
    const tests = text.toLowerCase().replace(/\s*=\s*/g, "=").split(/\s+/).filter(Boolean).map(test);
    [...menus].forEach(([index, menu], place) => {
      menu.value = only[place];
      if (menu.selectedIndex > 0) tests.push((row) => String(row.cells[index]) === only[place]);
      else menu.selectedIndex = 0;
    });
    const kept = rows.filter((row) => tests.every((holds) => holds(row)));
    const direction = sort.startsWith("-") ? -1 : 1;
    const sortBy = columns.findIndex(({ title }) => title === sort.replace(/^-/, ""));
    for (const heading of headings) heading.removeAttribute("aria-sort");
    if (sortBy >= 0) {
      headings[sortBy].setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
      kept.sort((one, other) => {
        const [a, b] = [one.cells[sortBy], other.cells[sortBy]];
        return a === null || b === null ? (a === null) - (b === null) : direction * ascending(a, b);
      });
    }
    const number = Math.max(1, Math.min(parseInt(page) || 1, Math.ceil(kept.length / PAGE_ROWS)));
    const first = (number - 1) * PAGE_ROWS, last = Math.min(first + PAGE_ROWS, kept.length);
    section.querySelector("tbody").replaceChildren(...kept.slice(first, last).map(line));
    section.querySelector("output").value = kept.length
      ? `${first + 1}–${last} of ${kept.length.toLocaleString("en")}` : "No point matches.";
    previous.disabled = number === 1;
    next.disabled = last === kept.length;
    previous.onclick = () => choices.set({ page: number - 1 });
    next.onclick = () => choices.set({ page: number + 1 });
  }

  const headings = columns.map(({ title, kind }) => {
    const button = element("button", {}, title);
    button.onclick = () => choices.set({ sort: choices.get("sort") === title ? `-${title}` : title, page: "" });
    return element("th", { className: kind === "label" ? "" : "number" }, button);
  });
  section.querySelector("thead").append(element("tr", {}, ...headings));

  columns.forEach(({ title, kind }, index) => {
    const values = [...new Set(rows.map((row) => row.cells[index]))].filter((value) => value !== null);
    if (kind !== "label" || values.length < 2 || values.length > MOST_CHOICES) return;
    const options = values.sort(ascending).map((value) => new Option(value, value));
    const menu = element("select", { ariaLabel: title, autocomplete: "off" }, new Option(`${title}: all`, ""), ...options);
    menu.onchange = () => choices.set({ [`only.${title}`]: menu.value, page: "" });
    section.querySelector(".filters").append(menu);
    menus.set(index, menu);
  });
  search.oninput = () => choices.set({ find: search.value, page: "" }, true);
  for (const button of section.closest("article").querySelectorAll("[data-filter]")) {
    button.onclick = () => {
      const cleared = [...menus.keys()].map((index) => [`only.${columns[index].title}`, ""]);
      choices.set({ ...Object.fromEntries(cleared), find: button.dataset.filter, page: "" });
      section.scrollIntoView();
    };
  }
  listeners.push(draw);
}

function setUpChoice(menu) {
  const choices = choicesOf(menu);
  menu.onchange = () => choices.set({ view: menu.value });
  listeners.push(() => {
    menu.value = choices.get("view");
    menu.selectedIndex = Math.max(menu.selectedIndex, 0);
    for (const figure of menu.closest("article").querySelectorAll("[data-views]")) {
      figure.hidden = !figure.dataset.views.split(" ").includes(String(menu.selectedIndex));
    }
  });
}

// A user's own experiment.html.j2 may have a menu in each section.
function setUpViews(menu) {
  menu.onchange = () => {
    for (const figure of menu.closest("section").querySelectorAll("[data-view]")) {
      figure.hidden = figure.dataset.view !== menu.value;
    }
  };
  menu.onchange();
}

// Pointing at a mark describes it. Pointing at a legend's entry picks its variant out, and a
// click keeps that pick in every chart.
function setUpPointer(svg) {
  const tip = document.getElementById("tip"), choices = choicesOf(svg);
  const colours = (mark) => [mark.getAttribute("fill"), mark.getAttribute("stroke")];
  const entries = [...svg.querySelectorAll(".role-legend-symbol")].map(({ parentNode: node }) => ({
    node,
    name: node.querySelector(".role-legend-label").textContent,
    colour: colours(node.querySelector(".role-legend-symbol path")).find((value) => value?.startsWith("#")),
  }));
  const entryAt = (event) => entries.find(({ node }) => node.contains(event.target));

  function pickOut(picked) {
    const kept = entries.filter(({ name }) => picked && (name === picked || name.startsWith(`${picked}, `)));
    const others = kept.length ? entries.filter((entry) => !kept.includes(entry)) : [];
    for (const entry of entries) entry.node.classList.toggle("unpicked", others.includes(entry));
    for (const mark of svg.querySelectorAll(".role-mark > *")) {
      mark.classList.toggle("dimmed", others.some(({ colour }) => colours(mark).includes(colour)));
    }
  }

  svg.onpointermove = svg.onpointerdown = svg.onpointerleave = (event) => {
    const label = event.target.closest(".role-mark > [aria-label]")?.getAttribute("aria-label");
    tip.hidden = !label;
    tip.textContent = label ?? "";
    tip.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 16))}px`;
    tip.style.top = `${event.clientY + 16}px`;
    pickOut(entryAt(event)?.name ?? choices.get("pick"));
  };
  svg.onclick = (event) => {
    const name = entryAt(event)?.name;
    if (name) choices.set({ pick: name === choices.get("pick") ? "" : name });
  };
  listeners.push(() => pickOut(choices.get("pick")));
}

document.querySelectorAll(".explorer").forEach(setUpExplorer);
document.querySelectorAll(".choice select").forEach(setUpChoice);
document.querySelectorAll("select.views").forEach(setUpViews);
document.querySelectorAll("figure > svg").forEach(setUpPointer);
setUpLinks();
applyState();
addEventListener("popstate", applyState);
addEventListener("pageshow", applyState);
