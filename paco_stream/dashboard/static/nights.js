import { SkyMap } from "./map.js";
import { byId, cells, choices, embedPlots, getJson, headings, showContent, showPairs } from "./panels.js";

const skyMap = new SkyMap(await embedPlots());
let chosen = decodeURIComponent(location.hash.slice(1));

async function ask(path, query) {
  const answer = await getJson(path, query).catch(() => ({ error: "The dashboard's server did not answer." }));
  byId("error").textContent = answer.error ?? "";
  return answer.error ? null : answer;
}

async function choose(id) {
  chosen = id;
  history.replaceState(null, "", `#${encodeURIComponent(id)}`);
  for (const row of byId("sequences").rows) row.setAttribute("aria-selected", row.dataset.id === id);
  const content = await ask("/api/sequence", { ...choices(), sequence: id });
  if (!content || chosen !== id) return;
  showContent(content);
  showPairs("facts", content.facts);
  skyMap.show(content.map);
}

async function search() {
  const answer = await ask("/api/sequences", new FormData(byId("search")));
  if (!answer) return;
  const { sequences } = answer;
  if (!sequences.length) return byId("sequences").replaceChildren(cells(["No sequences."]));
  byId("sequences").replaceChildren(headings(Object.keys(sequences[0].cells)), ...sequences.map(({ id, cells: values }) => {
    const row = Object.assign(cells(Object.values(values)), { tabIndex: 0, title: values.target, onclick: () => choose(id) });
    row.onkeydown = (event) => event.key === "Enter" && choose(id);
    row.dataset.id = id;
    return row;
  }));
  choose(sequences.some(({ id }) => id === chosen) ? chosen : sequences[0].id);
}

byId("search").onsubmit = (event) => { event.preventDefault(); search(); };
for (const id of ["channel", "oracle"]) byId(id).onchange = () => chosen && choose(chosen);
search();
