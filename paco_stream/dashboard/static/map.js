// The S/N map. The server sends just the part in view, at the screen's resolution.

import { byId, model } from "./panels.js";

export class SkyMap {
  constructor(view) {
    this.view = view;
    this.east = view.model.x_range;
    this.north = view.model.y_range;
    for (const range of [this.east, this.north]) range.change.connect(() => this.load());
    new ResizeObserver(() => this.fit()).observe(byId("map"));
    byId("whole").onclick = () => this.showAll();
    byId("map").onpointermove = (event) => this.read(event);
    this.showAll();
  }

  /** A square frame keeps both axes on one scale. */
  fit() {
    const box = byId("map"), rem = parseFloat(getComputedStyle(document.documentElement).fontSize);
    const side = Math.max(Math.floor(Math.min(box.clientWidth - 5 * rem - 62, box.clientHeight - 2.4 * rem - 22)), 50);
    this.view.model.setv({ frame_width: side, frame_height: side });
    this.load();
  }

  showAll() {
    const reach = this.source?.reach ?? 1;
    this.east.setv({ start: reach, end: -reach });
    this.north.setv({ start: -reach, end: reach });
  }

  /** The zoom is reset only for another field. */
  show(source) {
    const before = this.source;
    if (JSON.stringify(source) === JSON.stringify(before)) return;
    this.source = source;
    if (source?.field !== before?.field || source?.reach !== before?.reach) this.showAll();
    this.load();
  }

  /** One request at a time, and one more if anything changed meanwhile. */
  async load() {
    this.isOutdated = true;
    if (this.isLoading) return;
    this.isLoading = true;
    try {
      while (this.isOutdated) {
        await Promise.resolve();
        this.isOutdated = false;
        this.draw(this.source && await this.fetchPart());
      }
    } catch {
      // The next update must not be taken for one that is already shown.
      this.source &&= { ...this.source, version: null };
    } finally {
      this.isLoading = false;
    }
  }

  async fetchPart() {
    const { east, north } = this, size = this.view.model.frame_width;
    const query = { ...this.source.query, left: east.start, right: east.end, bottom: north.start, top: north.end, size };
    const response = await fetch(`/api/map?${new URLSearchParams(query)}`);
    if (response.status !== 200) return null;
    return { ...JSON.parse(response.headers.get("X-Place")), values: new Float32Array(await response.arrayBuffer()) };
  }

  draw(part) {
    this.part = part;
    const { ndarray } = Bokeh.require("core/util/ndarray"), parts = part ? [part] : [];
    const image = parts.map(({ values, shape }) => ndarray(values, { dtype: "float32", shape }));
    model("map_image").data = { image, ...Object.fromEntries(["x", "y", "dw", "dh"].map((key) => [key, parts.map((each) => each[key])])) };
  }

  read(event) {
    const { frame, el } = this.view, box = el.getBoundingClientRect(), part = this.part;
    const [sx, sy] = [event.clientX - box.left, event.clientY - box.top];
    if (!part || !this.source || !frame.bbox.contains(sx, sy)) return;
    const east = frame.x_scale.invert(sx), north = frame.y_scale.invert(sy), [rows, columns] = part.shape;
    const column = Math.floor((east - part.x) / part.dw * columns), row = Math.floor((north - part.y) / part.dh * rows);
    const snr = column >= 0 && column < columns ? part.values[row * columns + column] : NaN;
    const angle = (Math.atan2(east, north) * 180 / Math.PI + 360) % 360, { unit } = this.source;
    const separation = Math.hypot(east, north).toFixed(unit === "px" ? 1 : 3);
    byId("hover").textContent = `${separation} ${unit}, PA ${angle.toFixed(1)}°, S/N ${Number.isFinite(snr) ? snr.toFixed(1) : "–"}`;
  }
}
