// Holds what the reader chose, and keeps the parts of the page in step with it.
class Viewer {
  constructor(trace) {
    const state = { run: null, words: [], provider: "", operator: "", copies: false, grouping: "node", chosen: new Set(), title: "", event: null };
    state.matches = (item) =>
      (!state.provider || item.provider === state.provider) && (!state.operator || item.operator === state.operator) &&
      (!state.copies || item.isCopy) && state.words.every((word) => item.words.includes(word));
    Object.assign(this, { trace, state, timeline: new Timeline(trace, state) });
    this.strip = new RunStrip(trace, state, (run) => this.openRun(run));
    listen(this.timeline, { pick: (row) => this.pick(row), hover: (row) => this.hover(row) });
    $("headline").textContent = plain(trace.headline);
    $("context").textContent = plain(trace.context);
    $("cautions").textContent = trace.cautions.map(plain).join(" ");
    const names = trace.families.map(({ name }) => short(name, 32));
    const distinct = (name) => (names.filter((each) => each === short(name, 32)).length > 1 ? name.slice(0, 80) : short(name, 32));
    const used = new Set(trace.items.map((item) => item.family));
    $("legend").append(...trace.families.filter((_, n) => used.has(n)).map(({ colour, name }) => key(colour, distinct(name))));
    for (const name of ["provider", "operator"]) {
      const values = [...new Set(trace.nodes.map((node) => node[name]))].filter(Boolean).sort();
      $(name).append(new Option(`All ${name}s`, ""), ...values.slice(0, 2000).map((value) => new Option(short(value, 60), value)));
    }
    for (const name of ["provider", "operator", "copies", "grouping"]) $(name).onchange = () => this.filter();
    $("search").oninput = () => {
      clearTimeout(this.typing);
      this.typing = setTimeout(() => this.filter(), 120);
    };
  }

  async start() {
    const { trace, state } = this;
    this.openRun(trace.typicalRun);
    this.filter();
    this.table = await NodeTable.load(trace, state, (items, title) => this.choose(items, title));
    this.table.show();
  }

  filter() {
    const words = $("search").value.toLowerCase().split(/\s+/).filter(Boolean);
    Object.assign(this.state, { words, provider: $("provider").value, operator: $("operator").value, copies: $("copies").checked, grouping: $("grouping").value });
    this.select([], "", null);
    this.table?.show();
  }

  openRun(run) {
    const { trace, state } = this, from = run === null ? 0 : trace.runs.start_us[run];
    state.run = run;
    this.timeline.open(from, run === null ? trace.endUs : from + trace.runs.duration_us[run], from);
    this.strip.draw();
    showParts(trace, run);
    this.showLimits();
    this.table?.show();
    const calls = this.calls().filter((row) => trace.events.run[row] === run);
    this.select([...state.chosen], state.title, calls[0] ?? null);
  }

  showLimits() {
    const { trace: { events, runs, leftOut, lanesLeftOut }, state: { run } } = this, notes = [];
    if (run !== null && !events.held[run]) notes.push(`The events of run ${whole(run + 1)} are not in this page.`);
    if (leftOut) {
      const which = runs.count ? `, from ${whole(sum(events.held, (each) => each))} of ${counted(runs.count, "run")} (the other runs' bars are pale)` : "";
      notes.push(`The timeline holds ${whole(events.count)} of ${whole(events.count + leftOut)} events${which}. Grey shading shows how busy each lane was. The table covers the whole recording.`);
      if (events.count + leftOut <= this.trace.mostEvents) notes.push("To see every event, give the raw trace file to wb.trace_panel.");
    }
    if (lanesLeftOut) notes.push(`Not drawn: the ${counted(lanesLeftOut, "least busy lane")}.`);
    $("limits").textContent = notes.join(" ");
  }

  // The events of what is chosen, in order of their start.
  calls() {
    const { trace: { events, labels }, state: { chosen } } = this, rows = [];
    const wanted = Uint8Array.from(labels, (item) => chosen.has(item));
    for (let row = 0; chosen.size && row < events.count; row++) if (wanted[events.label[row]]) rows.push(row);
    return rows.sort((a, b) => events.start[a] - events.start[b]);
  }

  select(items, title, event) {
    const { state, timeline } = this;
    Object.assign(state, { chosen: new Set(items), title, event });
    timeline.highlight((item) => (items.length > 1 ? state.chosen.has(item) : state.matches(item) || state.chosen.has(item)));
    const step = (by) => {
      const calls = this.calls();
      this.goTo(calls.at((calls.indexOf(state.event) + by) % calls.length));
    };
    const { duration } = this.trace.events;
    showDetails(this.trace, state, {
      "Previous call": () => step(-1),
      "Next call": () => step(1),
      "Slowest call": () => this.goTo(this.calls().reduce((a, b) => (duration[b] > duration[a] ? b : a))),
      "Zoom to call": () => timeline.reveal(state.event, true),
      Clear: () => this.select([], "", null),
    });
    this.table?.mark();
  }

  goTo(row) {
    const { state } = this, run = this.trace.events.run[row];
    if (state.run !== null && run !== state.run) this.openRun(run < 0 ? null : run);
    this.select([...state.chosen], state.title, row);
    this.timeline.reveal(row);
  }

  // From the table: also find it in the timeline, in the open run if it ran there.
  choose(items, title) {
    const { trace: { events }, state, timeline } = this;
    this.select(items, title, null);
    const calls = this.calls(), isNear = (row) => (state.run === null ? events.start[row] >= timeline.from : events.run[row] === state.run);
    const row = calls.find(isNear) ?? calls[0];
    if (row === undefined) return;
    if (items.length === 1) this.goTo(row);
    else this.select(items, title, row);
  }

  // From the timeline: also find it in the table.
  pick(row) {
    if (row === null) return this.select([], "", null);
    const item = this.trace.labels[this.trace.events.label[row]];
    this.select([item], item.name, row);
    this.table?.turnTo(item);
  }

  hover(row) {
    if (row === null) return "";
    const { events, labels, eventShapes } = this.trace, item = labels[events.label[row]];
    const what = [item.operator, item.provider, time(events.duration[row])].filter(Boolean).join(" · ");
    return `${short(item.name, 200)}\n${short(what, 200)}\n${eventShapes[events.shape[row]]}`.trim();
  }

  draw() {
    this.timeline.draw();
    this.strip.draw();
  }
}

let viewer;
function setTheme(dark) {
  if (document.documentElement.classList.contains("dark") === dark) return;
  document.documentElement.classList.toggle("dark", dark);
  viewer?.draw();
  // JupyterLab hides the page while its theme changes, and a hidden canvas has no size.
  requestAnimationFrame(() => viewer?.draw());
}
setTheme(matchMedia("(prefers-color-scheme: dark)").matches);
addEventListener("message", ({ source, data }) => source === parent && setTheme(data?.dark === true));
matchMedia("print").addEventListener("change", () => viewer?.draw());
const main = document.querySelector("main");
const tellHeight = () => parent.postMessage({ height: main.offsetHeight + 2 }, "*");
new ResizeObserver(() => {
  tellHeight();
  requestAnimationFrame(() => viewer?.draw());
}).observe(main);
try {
  viewer = new Viewer(await readTrace());
  await viewer.start();
  viewer.draw(); // Browsers give no animation frames to a frame that is out of sight.
  tellHeight();
} catch (error) {
  $("limits").textContent = `The viewer could not start in this browser: ${error.message}`;
  throw error;
}
