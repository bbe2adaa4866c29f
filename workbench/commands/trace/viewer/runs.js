// The strip of all runs, and the bars that say what a run's time is made of.

// In pixels.
const STRIP_HEIGHT = 44;
const NARROWEST_STEP = 2;
const WIDEST_STEP = 40;

class RunStrip {
  // `choose` is given a run, or null for the whole recording.
  constructor(trace, state, choose) {
    this.trace = trace;
    this.state = state;
    this.canvas = $("runs");
    const { count, duration_us: durations } = trace.runs;
    if (!count) return;
    const slowest = this.slowestOf(Math.min(trace.warmUp, count - 1), count);
    // A warm-up run may be far longer, and would flatten all the other bars.
    this.ceiling = Math.min(durations[this.slowestOf(0, count)], 1.5 * durations[slowest]) || 1;
    this.named = { first: 0, typical: trace.typicalRun ?? 0, slowest, all: null };
    this.addControls(choose);
  }

  addControls(choose) {
    const { trace, state, canvas } = this;
    const { count } = trace.runs;
    $("run-picker").hidden = false;
    $("run").max = count;
    $("run").onchange = ({ target }) => {
      if (target.value === "") choose(null);
      else choose(clamp(Math.round(target.value), 1, count) - 1);
    };
    $("run-before").onclick = () => choose(Math.max((state.run ?? count) - 1, 0));
    $("run-after").onclick = () => choose(Math.min((state.run ?? -1) + 1, count - 1));
    for (const [name, run] of Object.entries(this.named)) {
      $(`run-${name}`).onclick = () => choose(run);
    }
    canvas.onclick = (event) => choose(this.runAt(event.offsetX));
    canvas.onpointerleave = (event) => showTip(event, "");
    canvas.onpointermove = (event) => {
      const run = this.runAt(event.offsetX);
      let text = `Run ${whole(run + 1)}: ${time(trace.runs.duration_us[run])}`;
      if (run < trace.warmUp) text += " (warm-up)";
      showTip(event, text);
    };
  }

  get bars() {
    return Math.min(this.trace.runs.count, Math.floor(this.canvas.clientWidth / NARROWEST_STEP));
  }

  // The pixels from one bar to the next.
  get step() {
    return Math.min(this.canvas.clientWidth / this.bars, WIDEST_STEP);
  }

  runAt(x) {
    return this.runOfBar(clamp(Math.floor(x / this.step), 0, this.bars - 1));
  }

  // Where runs outnumber bars, each bar stands for the slowest of several.
  runOfBar(bar) {
    const firstRunOf = (place) => Math.ceil((place * this.trace.runs.count) / this.bars);
    return this.slowestOf(firstRunOf(bar), firstRunOf(bar + 1));
  }

  slowestOf(first, last) {
    const durations = this.trace.runs.duration_us;
    let slowest = first;
    for (let run = first; run < last; run++) {
      if (durations[run] > durations[slowest]) slowest = run;
    }
    return slowest;
  }

  draw() {
    const { runs, warmUp, events, colours } = this.trace;
    const { bars, step } = this;
    if (!runs.count || !bars) return;
    const pen = surface(this.canvas, STRIP_HEIGHT + 6);
    const width = step > 3 ? step - 1 : step;
    const [blue, orange] = colours.series;
    for (let bar = 0; bar < bars; bar++) {
      const run = this.runOfBar(bar);
      const height = clamp((STRIP_HEIGHT * runs.duration_us[run]) / this.ceiling, 1, STRIP_HEIGHT);
      pen.globalAlpha = events.held[run] ? 1 : 0.35;
      pen.fillStyle = run < warmUp ? orange : blue;
      pen.fillRect(bar * step, STRIP_HEIGHT - height, width, height);
    }
    if (this.state.run !== null) {
      const openBar = Math.floor((this.state.run * bars) / runs.count);
      pen.globalAlpha = 1;
      pen.fillStyle = themed("ink");
      pen.fillRect(openBar * step - 2, STRIP_HEIGHT + 2, width + 4, 4);
    }
    this.updateControls();
  }

  updateControls() {
    const { runs, warmUp } = this.trace;
    const open = this.state.run;
    $("run").value = open === null ? "" : open + 1;
    for (const [name, run] of Object.entries(this.named)) {
      $(`run-${name}`).ariaPressed = run === open;
    }
    let meaning = "one run";
    if (this.bars < runs.count) {
      meaning = `the slowest of about ${whole(Math.ceil(runs.count / this.bars))} runs`;
    }
    let note = `Each bar is ${meaning}; click to open it.`;
    note += ` Full height is ${time(this.ceiling)} or more.`;
    if (warmUp) note += " Orange is warm-up.";
    $("runs-note").textContent = note;
  }
}

// A bar that is divided into parts, with its legend.
function partsBar(title, parts) {
  const total = sum(parts, (part) => part.us) || 1;
  const stack = element("div", { className: "stack" });
  const keys = element("div", { className: "keys" });
  for (const { name, us, colour, showsZero } of parts) {
    if (us <= 0 && !showsZero) continue;
    stack.append(element("span", { style: `flex:${us / total};background:${colour}` }));
    keys.append(legendKey(colour, `${name} ${percent(us / total)} (${time(us)})`));
  }
  return element("div", {}, element("b", {}, title), stack, keys);
}

// The two parts that every bar starts with. That there are no copies is worth saying.
function workParts({ recorder, colours }, workUs, copiesUs) {
  const onHost = recorder === "ort";
  const copies = onHost ? "Copies (Memcpy nodes)" : "Copies";
  return [
    { name: onHost ? "Nodes" : "Compute", us: workUs, colour: colours.series[0] },
    { name: copies, us: copiesUs, colour: colours.copies, showsZero: true },
  ];
}

// The mean of the runs from `first` up to, but not including, `last`.
function barOfRuns(trace, title, first, last) {
  const { runs, colours } = trace;
  const mean = (column) => sum(column.subarray(first, last)) / (last - first);
  let outside = "Waiting";
  if (trace.recorder === "ort") outside = "Input and output copies, waiting and other overhead";
  return partsBar(`${title}: ${time(mean(runs.duration_us))}`, [
    ...workParts(trace, mean(runs.nodes_us), mean(runs.memcpy_us)),
    { name: "Between nodes", us: mean(runs.gaps_us), colour: colours.others },
    { name: outside, us: mean(runs.outside_us), colour: colours.series[5] },
  ]);
}

// For a recording that has no runs.
function barOfNodes(trace) {
  const spent = (nodes) => sum(nodes, (node) => node.self_us) / trace.steadyCount;
  const workUs = spent(trace.nodes.filter((node) => !node.isCopy));
  const copiesUs = spent(trace.nodes.filter((node) => node.isCopy));
  const title = trace.recorder === "nsys" ? "GPU time, added up over all streams" : "Time in nodes";
  return partsBar(`${title}: ${time(workUs + copiesUs)}`, workParts(trace, workUs, copiesUs));
}

// Shows the parts of the mean run, and those of the open one.
function showParts(trace, run) {
  const { runs, warmUp } = trace;
  const steadyRuns = runs.count - warmUp;
  const bars = [];
  // The mean of one run is left out while that very run is open.
  if (steadyRuns > 1 || (runs.count && run !== warmUp)) {
    let title = `Mean of ${counted(steadyRuns, "run")}`;
    if (warmUp) title += " after warm-up";
    bars.push(barOfRuns(trace, title, warmUp, runs.count));
  }
  if (run !== null) {
    let title = `Run ${whole(run + 1)}`;
    if (run < warmUp) title += " (warm-up)";
    bars.push(barOfRuns(trace, title, run, run + 1));
  }
  if (!runs.count && trace.nodes.length) bars.push(barOfNodes(trace));
  $("parts").replaceChildren(...bars);
}
