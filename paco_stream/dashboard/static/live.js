import { SkyMap } from "./map.js";
import { byId, choices, element, embedPlots, fill, getJson, showContent, showPairs } from "./panels.js";

const POLL_MS = 200;
let version = "", goal = null, sequenceId = null, skyMap = null;

function showList(id, texts) {
  fill(id, texts, () => texts.map((text) => element("li", text)));
}

function showVitalSigns({ headline, facts, ages, problems, is_connected, sequence_id }) {
  byId("headline").className = headline.state;
  const texts = { title: headline.title, reason: headline.reason, "to-go": headline.to_go, band: headline.band ? `to go (${headline.band})` : "to go" };
  for (const [id, text] of Object.entries(texts)) fill(id, text ?? "", (value) => [value]);
  byId("countdown").hidden = !headline.to_go;
  document.title = `${headline.title} · paco-stream`;
  document.body.classList.toggle("stale", !is_connected);
  showPairs("facts", facts);
  showPairs("ages", ages);
  showList("problems", problems);
  byId("edit-goal").disabled = !is_connected;
  byId("ask-finish").disabled = !(is_connected && sequence_id);
  sequenceId = sequence_id;
}

function show(state) {
  showVitalSigns(state);
  if (!state.models || !skyMap) return;
  ({ version, goal } = state);
  showContent(state);
  skyMap.show(state.map);
  showList("rejections", state.rejections);
  byId("preview").hidden = !state.preview;
  if (state.preview && !byId("preview").src.endsWith(state.preview)) byId("preview").src = `/api/preview?${state.preview}`;
}

async function poll() {
  let state;
  try {
    state = await getJson("/api/live", { ...choices(), version });
  } catch {
    const reason = "The dashboard's own server does not answer. Nothing here is live.";
    state = { headline: { state: "lost", title: "Dashboard lost", reason }, facts: {}, ages: {}, problems: [], is_connected: false };
    version = "";
  }
  setTimeout(poll, POLL_MS);
  show(state);
}

/** The dialog stays open if the daemon refuses, and shows why. */
function connectDialog(buttonId, command, prepare) {
  const dialog = byId(`${command}-dialog`), form = dialog.querySelector("form"), error = form.querySelector(".error");
  byId(buttonId).onclick = () => {
    const fields = prepare(form), shownFor = sequenceId;
    error.textContent = "";
    form.onsubmit = async (event) => {
      if (event.submitter.value !== "send") return;
      event.preventDefault();
      error.textContent = "Waiting for the daemon…";
      const body = JSON.stringify({ ...fields(), sequence_id: shownFor });
      const request = fetch(`/api/${command}`, { method: "POST", headers: { "Content-Type": "application/json" }, body });
      const answer = await request.then((response) => response.json()).catch(() => ({ error: "The dashboard's server did not answer." }));
      error.textContent = answer.error ?? "";
      if (!answer.error) dialog.close();
    };
    dialog.showModal();
  };
}

/** The parts of the goal that the form lacks are kept, unless all of its fields are emptied. */
function prepareGoal(form) {
  const inputs = [...form.querySelectorAll("input")], { contrast, ...before } = (sequenceId && goal) || {};
  before.delta_mag ??= contrast && Number((-2.5 * Math.log10(contrast)).toFixed(3));
  for (const input of inputs) input.value = before[input.name] ?? "";
  return () => {
    const typed = Object.fromEntries(inputs.map((input) => [input.name, input.value === "" ? null : input.valueAsNumber]));
    const place = typed.separation_mas === null ? { position_angle_deg: null, channel: null } : {};
    return inputs.some((input) => input.value) ? { ...before, ...typed, ...place } : { limits: [] };
  };
}

connectDialog("edit-goal", "goal", prepareGoal);
connectDialog("ask-finish", "finish", () => () => ({}));
poll();
skyMap = new SkyMap(await embedPlots());
