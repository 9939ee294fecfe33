"use strict";

const MARGIN = 16;
const LARGEST_SCALE = 3;
const READABLE_SCALE = 0.6;
const DISTANT_SCALE = 0.3;
const ZOOM_STEP = 1.4;
const KEY_STEP = 80;
const DRAG_THRESHOLD = 4;
const MOST_LINKS = 12;
const MOST_ROWS = 200;
const CONTROLS = "button, summary";
const HELP = "Click a card for its details. Drag or scroll to move, and Ctrl+scroll to zoom.";

const byId = (id) => document.getElementById(id);
const canvas = byId("canvas");
const world = byId("world");
const search = byId("search");
const model = JSON.parse(byId("data").textContent);
const cards = new Map(model.cards.map((card) => [card.id, card]));
const graphs = new Map(model.graphs.map((graph) => [graph.id, graph]));
const colours = new Map(model.devices.map((device) => [device.name, device.colour]));
const operations = model.cards.filter((card) => card.index !== null);

// Strings become text nodes, so nothing from a model is ever parsed as markup.
function make(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children.flat().filter(Boolean));
  return element;
}

// Panning and zooming

const view = { x: 0, y: 0, scale: 1 };
const extent = world.getBBox();
const places = model.cards.map(({ id }) => ({ element: byId(id).parentNode, box: boxOf(id) }));

function fittingScale() {
  const width = (canvas.clientWidth - 2 * MARGIN) / extent.width;
  const height = (canvas.clientHeight - 2 * MARGIN) / extent.height;
  return Math.min(1, width, height);
}

function setView(x, y, scale = view.scale) {
  Object.assign(view, { x, y, scale });
  world.setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
  canvas.classList.toggle("distant", scale < DISTANT_SCALE);
  // Browsers lay out all text again at each zoom, so show it only on cards in view and large enough.
  for (const { element, box } of places) {
    const isInSight =
      box.right * scale + x > 0 && box.left * scale + x < innerWidth &&
      box.bottom * scale + y > 0 && box.top * scale + y < innerHeight;
    element.classList.toggle("legible", isInSight && scale >= DISTANT_SCALE);
  }
}

function pan(dx, dy) {
  setView(view.x + dx, view.y + dy);
}

function zoom(factor, x = canvas.clientWidth / 2, y = canvas.clientHeight / 2) {
  const scale = Math.min(LARGEST_SCALE, Math.max(fittingScale() / 2, view.scale * factor));
  const ratio = scale / view.scale;
  setView(x - (x - view.x) * ratio, y - (y - view.y) * ratio, scale);
}

function fit() {
  const scale = fittingScale();
  const x = (canvas.clientWidth - extent.width * scale) / 2;
  setView(x, (canvas.clientHeight - extent.height * scale) / 2, scale);
}

// Where an element is, relative to the canvas.
function boxOf(id) {
  const box = byId(id).getBoundingClientRect();
  const origin = canvas.getBoundingClientRect();
  return new DOMRect(box.x - origin.x, box.y - origin.y, box.width, box.height);
}

function reveal(id, top = null) {
  if (view.scale < READABLE_SCALE) setView(0, 0, 1);
  const box = boxOf(id);
  const isInSight =
    box.left >= 0 && box.right <= canvas.clientWidth &&
    box.top >= 0 && box.bottom <= canvas.clientHeight;
  if (isInSight && top === null) return;
  const y = top ?? (canvas.clientHeight - box.height) / 2;
  pan((canvas.clientWidth - box.width) / 2 - box.x, y - box.y);
}

// Scrolls to the graph's highest card, because the top middle of a wide graph may be empty.
function revealGraph(id) {
  const members = model.cards.filter((card) => card.id.startsWith(`${id}-`));
  const tops = members.map((card) => boxOf(card.id).top);
  if (members.length) reveal(members[tops.indexOf(Math.min(...tops))].id, 4 * MARGIN);
}

// Selecting

function label(id) {
  if (graphs.has(id)) return graphs.get(id).title;
  const card = cards.get(id);
  if (card.index === null) return `${card.title} ${card.name}`;
  const subgraph = graphOf(card) === "g0" ? "" : `${graphOf(card).slice(1)}:`;
  return `${subgraph}${card.index} ${card.title}`;
}

function graphOf(card) {
  return card.id.split("-")[0];
}

// The first click of a double click may move things, so the second would hit something else.
function onClick(element, action) {
  element.addEventListener("click", (event) => event.detail < 2 && action());
  return element;
}

function link(id) {
  return onClick(make("button", "link", label(id)), () => goTo(id));
}

// Renders the first `most` items, and a button that shows the rest.
function expandable(items, render, most) {
  const rest = items.length - most;
  if (rest <= 0) return items.map(render);
  const button = make("button", "link more", `and ${rest} more`);
  onClick(button, () =>
    button.replaceWith(...items.slice(most).map((item, n) => render(item, most + n))));
  return [...items.slice(0, most).map(render), button];
}

function links(ids) {
  return make("div", "", expandable(ids, (id) => link(id), MOST_LINKS));
}

function show(id) {
  if (graphs.has(id)) return revealGraph(id);
  select(id);
  reveal(id);
}

// Each jump is an entry in the browser's history, so that Back returns from it.
function goTo(id) {
  history.replaceState({ view, selected }, "");
  show(id);
  history.pushState({ view, selected }, "");
}

addEventListener("popstate", ({ state }) => {
  if (!state) return;
  select(state.selected);
  setView(state.view.x, state.view.y, state.view.scale);
});

function section(title, ...content) {
  return make("section", "", make("h3", "", title), ...content);
}

function ports(title, list) {
  const rows = list.flatMap((port) => [
    make("dt", "", port.role),
    make("dd", "", port.name && make("div", "", port.name), port.description, links(port.links)),
  ]);
  return list.length > 0 && section(title, make("dl", "", rows));
}

function objection({ source, reason, fix, matters }) {
  const remedy = fix && make("p", "faint", `Fix: ${fix}`);
  const style = matters ? "objection" : "objection harmless";
  return make("div", style, make("b", "", source), `: ${reason}`, remedy);
}

function callers({ callers: ids }) {
  return ids.length > 0 && make("div", "callers", make("span", "faint", "run by "), links(ids));
}

function placeOf(card) {
  return card.device && `partition ${card.partition} on ${card.device}`;
}

function details(card) {
  const graph = graphs.get(graphOf(card));
  const harmless = card.objections.filter(({ matters }) => !matters);
  return make(
    "div", "",
    make("h2", "", label(card.id)),
    card.index !== null && make("p", "", card.name),
    graphs.size > 1 && make("p", "faint", `in ${graph.title}`),
    callers(graph),
    card.device && make("p", `swatch ${colours.get(card.device)}`, placeOf(card)),
    card.facts.map((fact) => make("p", "faint", fact)),
    card.objections.filter(({ matters }) => matters).map(objection),
    harmless.length > 0 && make(
      "details", "",
      make("summary", "", "Refusals that did not change the plan"), harmless.map(objection),
    ),
    ports("Inputs", card.inputs),
    ports("Outputs", card.outputs),
  );
}

const marker = Object.assign(make("div", ""), { id: "position" });

function markOnStrip(card) {
  if (!card?.partition) return marker.remove();
  const members = model.partitions[card.partition - 1].cards;
  marker.style.left = `${(100 * members.indexOf(card.id)) / members.length}%`;
  marker.style.width = `${100 / members.length}%`;
  byId("strip").children[card.partition - 1].append(marker);
}

let selected = null;

function select(id) {
  selected = id;
  for (const element of world.querySelectorAll(".selected")) element.classList.remove("selected");
  const help = () => section("Details", make("p", "faint", HELP));
  byId("details").replaceChildren(id ? details(cards.get(id)) : help());
  byId("details").scrollTop = 0;
  markOnStrip(cards.get(id));
  if (!id) return;
  const edges = world.querySelectorAll(`[data-from="${id}"], [data-to="${id}"]`);
  for (const element of [byId(id).parentNode, ...edges]) element.classList.add("selected");
}

// Searching

// Normalizes case and shapes, so that "1, 224, 224" and "1x224x224" both find [1,224,224,3].
function folded(text) {
  return text.toLowerCase().replace(/(?<=[\d?])\s*[,x×]\s*(?=[\d?])/g, ",");
}

const haystacks = model.cards.map((card) => {
  const weights = card.inputs.filter((port) => port.description.startsWith("constant"));
  const tensors = [...card.outputs, ...weights].flatMap((port) => [port.name, port.description]);
  const refusals = card.objections.filter(({ matters }) => matters).flatMap(
    ({ source, reason, cause, fix }) =>
      [`${source}: ${reason}`, `${source}: ${cause}`, fix]);
  const harmless = card.objections.map(({ reason }) => reason);
  const titles = [graphOf(card), ...card.branches].filter((id) => id !== "g0").map(label);
  const parts = [label(card.id), card.name, placeOf(card), ...tensors, ...refusals, ...titles];
  return folded([...parts, ...harmless].join("\n"));
});
const shapes = haystacks.map((text) => (text.match(/\[[\d?,]+\]/g) ?? []).join(""));
let matches = [];
let current = -1;

// By the device of that name or, while it is being typed, by those whose names start so.
function refusedBy(name) {
  const sources = operations.map((card) => card.objections.map(({ source }) => folded(source)));
  const isWhole = sources.flat().includes(name) || [...colours.keys()].map(folded).includes(name);
  const fits = (source) => (isWhole ? source === name : source.startsWith(name));
  return operations.filter((_, n) => sources[n].some(fits));
}

function matchesOf(query) {
  const among = (texts, pattern) => model.cards.filter((_, n) => pattern.test(texts[n]));
  if (/^#?\d+$/.test(query)) {
    const number = Number(query.replace("#", ""));
    const indexed = operations.filter((card) => card.index === number);
    const shaped = query.startsWith("#") ? [] : among(shapes, new RegExp(`\\b${number}\\b`));
    return [...new Set([...indexed, ...shaped])];
  }
  const partition = query.match(/^partition (\d+)$/);
  if (partition) return operations.filter((card) => card.partition === Number(partition[1]));
  const refusal = query.match(/^refused by\s*(.*)$/);
  if (refusal) return refusedBy(refusal[1]);
  const whole = model.cards.filter((_, n) => haystacks[n].includes(query));
  const words = query.split(/\s+/);
  const hasWords = (_, n) => words.every((word) => haystacks[n].includes(word));
  return whole.length ? whole : model.cards.filter(hasWords);
}

function find() {
  const query = folded(search.value.trim());
  matches = query ? matchesOf(query) : [];
  current = -1;

  canvas.classList.toggle("searching", query !== "");
  for (const element of world.querySelectorAll(".match")) element.classList.remove("match");
  for (const card of matches) byId(card.id).parentNode.classList.add("match");
  const row = (card, n) => {
    const name = card.index === null ? "" : card.name.slice(0, 60);
    const button = onClick(make("button", "link", label(card.id)), () => goToMatch(n));
    return make("li", "", button, make("span", "faint", name));
  };
  const list = make("ul", "", expandable(matches, row, MOST_ROWS));
  byId("matches").replaceChildren(...(query ? [section("Matches", list)] : []));
  byId("matches").scrollTop = 0;
  byId("count").value = query && (matches.length === 1 ? "1 match" : `${matches.length} matches`);
}

function goToMatch(position) {
  // Only the first step is a jump, so that one Back undoes the whole search.
  (current < 0 ? goTo : show)(matches[position].id);
  current = position;
  byId("count").value = `${current + 1} of ${matches.length}`;
  const pane = byId("matches");
  if (current >= MOST_ROWS) pane.querySelector(".more")?.click();
  pane.querySelector(".current")?.classList.remove("current");
  const row = pane.querySelectorAll("li")[current];
  row.classList.add("current");
  row.scrollIntoView({ block: "nearest" });
}

function nextMatch(step) {
  const from = current < 0 && step < 0 ? 0 : current;
  if (matches.length) goToMatch((from + step + matches.length) % matches.length);
}

function endSearch() {
  search.value = "";
  find();
  canvas.focus();
}

// The legend, the strip of partitions and the overview

function showDevices() {
  for (const { name, colour, operations: count } of model.devices) {
    const entry = make("li", `swatch ${colour}`, name, make("span", "faint", ` ${count}`));
    byId("legend").append(entry);
  }
  model.partitions.forEach(({ device, cards: ids }, n) => {
    const segment = make("div", `partition ${colours.get(device)}`, make("span", "", `${n + 1}`));
    const count = ids.length === 1 ? "1 operation" : `${ids.length} operations`;
    segment.title = `Partition ${n + 1} of ${model.partitions.length}: ${count} on ${device}`;
    segment.style.flexGrow = ids.length;
    segment.addEventListener("click", (event) => {
      const { left, width } = segment.getBoundingClientRect();
      const position = Math.floor(((event.clientX - left) / width) * ids.length);
      goTo(ids[Math.max(0, Math.min(position, ids.length - 1))]);
    });
    byId("strip").append(segment);
  });
  byId("strip").style.setProperty("--share", `${100 / model.partitions.length}%`);
}

function showOverview() {
  const causes = new Map();
  for (const card of model.problems.length ? [] : operations) {
    for (const { source, cause } of card.objections.filter(({ matters }) => matters)) {
      const key = JSON.stringify([source, cause]);
      if (!causes.has(key)) causes.set(key, { source, cause, ids: [] });
      causes.get(key).ids.push(card.id);
    }
  }
  const refusals = [...causes.values()]
    .sort((a, b) => b.ids.length - a.ids.length)
    .map(({ source, cause, ids }) =>
      make("div", "objection", make("b", "", source), `: ${cause}`, links(ids)));
  const problems = expandable(model.problems, (text) => make("div", "objection", text), MOST_ROWS);
  const subgraphs = model.graphs.map((graph) => make("li", "", link(graph.id), callers(graph)));
  const none = make("p", "faint", "There are none.");
  byId("overview").append(make(
    "div", "",
    problems.length > 0
      ? section("Problems", problems)
      : section("Refusals that changed the plan", refusals.length ? refusals : none),
    graphs.size > 1 && section("Graphs", make("ul", "", subgraphs)),
  ));
}

// Mouse and keyboard

let drag = null; // the latest press

canvas.addEventListener("pointerdown", (event) => {
  if (event.button !== 0) return;
  const card = event.target.closest(".card")?.querySelector(".outline").id;
  const link = event.target.dataset.goto;
  drag = { x: event.clientX, y: event.clientY, card, link, moved: false, isHeld: true };
  canvas.setPointerCapture(event.pointerId);
});
canvas.addEventListener("pointermove", (event) => {
  if (!drag?.isHeld) return;
  const [dx, dy] = [event.clientX - drag.x, event.clientY - drag.y];
  if (!drag.moved && Math.hypot(dx, dy) < DRAG_THRESHOLD) return;
  Object.assign(drag, { x: event.clientX, y: event.clientY, moved: true });
  pan(dx, dy);
});
canvas.addEventListener("lostpointercapture", () => (drag.isHeld = false));
onClick(canvas, () => {
  if (!drag || drag.moved) return;
  if (drag.link) goTo(drag.link);
  else (drag.card && view.scale < DISTANT_SCALE ? goTo : select)(drag.card);
});
canvas.addEventListener("wheel", (event) => {
  event.preventDefault();
  if (!event.ctrlKey && !event.metaKey) return pan(-event.deltaX, -event.deltaY);
  const origin = canvas.getBoundingClientRect();
  const turn = Math.max(-1, Math.min(1, -event.deltaY / 40));
  zoom(ZOOM_STEP ** turn, event.clientX - origin.x, event.clientY - origin.y);
}, { passive: false });

byId("zoom-in").addEventListener("click", () => zoom(ZOOM_STEP));
byId("zoom-out").addEventListener("click", () => zoom(1 / ZOOM_STEP));
byId("fit").addEventListener("click", fit);
search.addEventListener("input", find);
search.addEventListener("keydown", (event) => {
  if (event.key === "Escape") endSearch();
});
// Enter presses a control that has the focus, so only one reached by the keyboard may keep it.
document.addEventListener("click", (event) => {
  if (event.detail && event.target.closest(CONTROLS)) canvas.focus();
});
document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && !event.target.closest(CONTROLS)) nextMatch(event.shiftKey ? -1 : 1);
});

addEventListener("resize", () => pan(0, 0));

const keys = new Map([
  ["/", () => search.focus()],
  ["+", () => zoom(ZOOM_STEP)],
  ["=", () => zoom(ZOOM_STEP)],
  ["-", () => zoom(1 / ZOOM_STEP)],
  ["0", fit],
  ["Escape", () => select(null)],
  ["ArrowLeft", () => pan(KEY_STEP, 0)],
  ["ArrowRight", () => pan(-KEY_STEP, 0)],
  ["ArrowUp", () => pan(0, KEY_STEP)],
  ["ArrowDown", () => pan(0, -KEY_STEP)],
]);
document.addEventListener("keydown", (event) => {
  if (event.target === search || event.ctrlKey || event.metaKey || event.altKey) return;
  if (!keys.has(event.key)) return;
  event.preventDefault();
  keys.get(event.key)();
});

showDevices();
showOverview();
select(null);
if (fittingScale() >= READABLE_SCALE) fit();
else revealGraph("g0");
