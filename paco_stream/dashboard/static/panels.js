// What both pages share. Text from the server only ever goes into textContent.

export const byId = (id) => document.getElementById(id);

export function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

/** Replaces an element's children only when `value` changes, so that selections and scrolling survive. */
export function fill(id, value, build) {
  const target = byId(id), key = JSON.stringify(value);
  if (target.shown !== key) target.replaceChildren(...build(value));
  target.shown = key;
}

export function showPairs(id, pairs) {
  fill(id, pairs, () => Object.entries(pairs).map(([name, value]) => element("div", element("dt", name), element("dd", value))));
}

export const headings = (names) => element("tr", ...names.map((name) => element("th", name)));
export const cells = (values) => element("tr", ...values.map((value) => element("td", value)));

export async function getJson(path, query) {
  const response = await fetch(`${path}?${new URLSearchParams(query)}`, { signal: AbortSignal.timeout(path.endsWith("live") ? 3000 : 30000) });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

export const choices = () => ({ channel: byId("channel").value, oracle: byId("oracle").checked });

const plots = new Map();

export async function embedPlots() {
  Bokeh.set_log_level("warn");
  await Promise.all(JSON.parse(document.body.dataset.plots).map(async (item) => {
    const [view] = await Bokeh.embed.embed_item(item);
    plots.set(item.target_id, view);
  }));
  return plots.get("map");
}

/** A model's name begins with that of its plot. */
export const model = (name) => plots.get(name.split("_")[0]).model.document.get_model_by_name(name);

function sparkline(history) {
  const points = history.filter(([, snr]) => snr !== null);
  if (points.length < 2) return "";
  const space = "http://www.w3.org/2000/svg", svg = document.createElementNS(space, "svg");
  const line = svg.appendChild(document.createElementNS(space, "polyline"));
  const first = points[0][0], top = Math.max(...points.map(([, snr]) => snr));
  svg.setAttribute("viewBox", `${first} ${-1.05 * top} ${points.at(-1)[0] - first} ${1.05 * top}`);
  svg.setAttribute("preserveAspectRatio", "none");
  line.setAttribute("points", points.map(([frames, snr]) => `${frames},${-snr}`).join(" "));
  return svg;
}

function sourceRows(sources) {
  if (!sources.length) return [cells(["None"])];
  const hasHistory = sources.some((source) => source.history.length);
  return [headings([...Object.keys(sources[0].cells), ...(hasHistory ? ["S/N so far"] : [])]), ...sources.map((source) => {
    const row = cells([...Object.values(source.cells), sparkline(source.history)]);
    row.className = source.cells.status;
    return row;
  })];
}

export function showContent(content) {
  for (const [name, attributes] of Object.entries(content.models)) model(name).setv(attributes);
  for (const [id, text] of Object.entries(content.texts)) byId(id).textContent = text;
  fill("sources", content.sources, sourceRows);
  fill("channel", content.channels, (names) => names.map((name) => new Option(name)));
  Object.assign(byId("channel"), { value: content.channel, hidden: content.channels.length < 2 });
  byId("oracle-key").hidden = !byId("oracle").checked;
}
