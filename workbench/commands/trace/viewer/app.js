// Holds what the reader chose, and keeps the parts of the page in step with it.

const TYPING_PAUSE_MS = 120; // The search waits this long for the next key.
const MOST_OPTIONS = 2000; // A longer list would make the page slow.

// What the reader chose. Every part of the page reads it, and only the Viewer changes it.
class State {
  run = null; // null: the whole recording
  grouping = "node";
  // The filters.
  words = [];
  provider = "";
  operator = "";
  copiesOnly = false;
  // The chosen items, what to call them, and the row of their marked call.
  chosen = new Set();
  title = "";
  event = null;

  matches(item) {
    if (this.provider && item.provider !== this.provider) return false;
    if (this.operator && item.operator !== this.operator) return false;
    if (this.copiesOnly && !item.isCopy) return false;
    return this.words.every((word) => item.words.includes(word));
  }
}

class Viewer {
  constructor(trace) {
    this.trace = trace;
    this.state = new State();
    this.timeline = new Timeline(trace, this.state);
    this.strip = new RunStrip(trace, this.state, (run) => this.openRun(run));
    this.table = null; // until its library is loaded
    listen(this.timeline, { pick: (row) => this.pick(row), hover: (row) => this.hover(row) });
    $("headline").textContent = plain(trace.headline);
    $("context").textContent = plain(trace.context);
    $("cautions").textContent = trace.cautions.map(plain).join(" ");
    this.addLegend();
    this.addFilters();
  }

  addLegend() {
    const { families, items } = this.trace;
    const used = new Set(items.map((item) => item.family));
    const shortNames = families.map((family) => short(family.name, 32));
    for (const [place, family] of families.entries()) {
      if (!used.has(place)) continue;
      let name = shortNames[place];
      const isAmbiguous = shortNames.indexOf(name) !== shortNames.lastIndexOf(name);
      if (isAmbiguous) name = family.name.slice(0, 80);
      $("legend").append(legendKey(family.colour, name));
    }
  }

  addFilters() {
    for (const field of ["provider", "operator"]) {
      const values = distinct(this.trace.nodes.map((node) => node[field])).filter(Boolean);
      $(field).append(new Option(`All ${field}s`, ""));
      for (const value of values.sort().slice(0, MOST_OPTIONS)) {
        $(field).append(new Option(short(value, 60), value));
      }
    }
    for (const id of ["provider", "operator", "copies", "grouping"]) {
      $(id).onchange = () => this.filter();
    }
    let timer;
    $("search").oninput = () => {
      clearTimeout(timer);
      timer = setTimeout(() => this.filter(), TYPING_PAUSE_MS);
    };
  }

  async start() {
    const { trace, state } = this;
    this.openRun(trace.typicalRun);
    this.filter();
    this.table = await NodeTable.load(trace, state, (items, title) => this.choose(items, title));
    this.table.show();
  }

  // Reads the controls.
  filter() {
    const { state } = this;
    state.words = asSearched($("search").value).split(/\s+/).filter(Boolean);
    state.provider = $("provider").value;
    state.operator = $("operator").value;
    state.copiesOnly = $("copies").checked;
    state.grouping = $("grouping").value;
    this.clear();
    this.table?.show();
  }

  openRun(run) {
    const { trace, state } = this;
    state.run = run;
    if (run === null) {
      this.timeline.open(0, trace.endUs);
    } else {
      const start = trace.runs.start_us[run];
      this.timeline.open(start, start + trace.runs.duration_us[run]);
    }
    this.strip.draw();
    showParts(trace, run);
    this.showLimits();
    this.table?.show();
    const firstCall = this.calls().find((row) => trace.events.run[row] === run);
    this.select([...state.chosen], state.title, firstCall ?? null);
  }

  // Says what the timeline lacks.
  showLimits() {
    const { events, runs, leftOut, lanesLeftOut, mostEvents } = this.trace;
    const { run } = this.state;
    const notes = [];
    if (run !== null && !events.held[run]) {
      notes.push(`The events of run ${whole(run + 1)} are not in this page.`);
    }
    if (leftOut) {
      const recorded = events.count + leftOut;
      let held = `${whole(events.count)} of ${whole(recorded)} events`;
      if (runs.count) {
        held += `, from ${whole(sum(events.held))} of ${counted(runs.count, "run")}`;
        held += " (the other runs' bars are pale)";
      }
      notes.push(`The timeline holds ${held}.`);
      notes.push("Grey shading shows how busy each lane was.");
      notes.push("The table covers the whole recording.");
      if (recorded <= mostEvents) {
        notes.push("To see every event, give the raw trace file to wb.trace_panel.");
      }
    }
    if (lanesLeftOut) notes.push(`Not drawn: the ${counted(lanesLeftOut, "least busy lane")}.`);
    $("limits").textContent = notes.join(" ");
  }

  // The rows of the chosen items' events, in order of their start.
  calls() {
    const { events, labels } = this.trace;
    const { chosen } = this.state;
    if (!chosen.size) return [];
    const isChosen = Uint8Array.from(labels, (item) => chosen.has(item));
    const rows = [];
    for (let row = 0; row < events.count; row++) {
      if (isChosen[events.label[row]]) rows.push(row);
    }
    return rows.sort((one, other) => events.start[one] - events.start[other]);
  }

  select(items, title, event) {
    const { state, timeline } = this;
    state.chosen = new Set(items);
    state.title = title;
    state.event = event;
    if (items.length > 1) {
      timeline.highlight((item) => state.chosen.has(item));
    } else {
      // A single item has its mark, so the others need not fade.
      timeline.highlight((item) => state.matches(item) || state.chosen.has(item));
    }
    showDetails(this.trace, state, [
      { name: "Previous call", onclick: () => this.step(-1), needsCall: true },
      { name: "Next call", onclick: () => this.step(1), needsCall: true },
      { name: "Slowest call", onclick: () => this.goTo(this.slowestCall()), needsCall: true },
      { name: "Zoom to call", onclick: () => timeline.reveal(state.event, true), needsCall: true },
      { name: "Clear", onclick: () => this.clear(), needsCall: false },
    ]);
    this.table?.mark();
  }

  clear() {
    this.select([], "", null);
  }

  // Goes to the next or the previous call, and round at either end.
  step(by) {
    const calls = this.calls();
    this.goTo(calls.at((calls.indexOf(this.state.event) + by) % calls.length));
  }

  slowestCall() {
    const { duration } = this.trace.events;
    const slower = (one, other) => (duration[other] > duration[one] ? other : one);
    return this.calls().reduce(slower);
  }

  // Marks a call and shows it, in its own run if one is open.
  goTo(row) {
    const { state } = this;
    const run = this.trace.events.run[row];
    if (state.run !== null && run !== state.run) this.openRun(run < 0 ? null : run);
    this.select([...state.chosen], state.title, row);
    this.timeline.reveal(row);
  }

  // From the table: also find it in the timeline, in the open run if it ran there.
  choose(items, title) {
    const { events } = this.trace;
    const isNear = (row) => {
      if (this.state.run === null) return events.start[row] >= this.timeline.from;
      return events.run[row] === this.state.run;
    };
    this.select(items, title, null);
    const calls = this.calls();
    if (!calls.length) return;
    const row = calls.find(isNear) ?? calls[0];
    if (items.length === 1) this.goTo(row);
    else this.select(items, title, row);
  }

  // From the timeline: also find it in the table.
  pick(row) {
    if (row === null) {
      this.clear();
      return;
    }
    const item = this.trace.labels[this.trace.events.label[row]];
    this.select([item], item.name, row);
    this.table?.turnTo(item);
  }

  // The text of an event's tip.
  hover(row) {
    if (row === null) return "";
    const { events, labels, eventShapes } = this.trace;
    const item = labels[events.label[row]];
    const facts = [item.operator, item.provider, time(events.duration[row])].filter(Boolean);
    const shapes = eventShapes[events.shape[row]];
    return [short(item.name, 200), short(facts.join(" · "), 200), shapes].join("\n").trim();
  }

  draw() {
    this.timeline.draw();
    this.strip.draw();
  }
}

const main = document.querySelector("main");
let viewer = null;

function setTheme(dark) {
  const { classList } = document.documentElement;
  if (classList.contains("dark") === dark) return;
  classList.toggle("dark", dark);
  viewer?.draw();
  // JupyterLab hides the page while its theme changes, and a hidden canvas has no size.
  requestAnimationFrame(() => viewer?.draw());
}

// host.js sets the frame's height to it.
function tellHeight() {
  parent.postMessage({ height: main.offsetHeight + 2 }, "*");
}

setTheme(matchMedia("(prefers-color-scheme: dark)").matches);
addEventListener("message", ({ source, data }) => {
  if (source === parent) setTheme(data?.dark === true);
});
matchMedia("print").addEventListener("change", () => viewer?.draw());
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
