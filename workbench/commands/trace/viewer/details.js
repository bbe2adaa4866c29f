// What is known of the chosen node, or group of nodes, and of its marked call.
// Facts are objects from a title to a text. An empty text is not shown.

// What an item that is no node is called, by its kind.
const KINDS = {
  run: "A whole run",
  loading: "Session start-up",
  kernel: "A kernel on the device",
  copy: "A copy",
  wait: "Waiting",
  call: "A driver call",
};

function originOf(trace, node) {
  if (node.made_from.length === 1 && node.made_from[0] === node.name) {
    return "The model's node of this name";
  }
  if (node.made_from.length) return `Made from ${node.made_from.join(", ")}`;
  if (trace.recorder !== "ort") return "";
  if (node.isCopy) return "Added by ONNX Runtime, to copy between host and device";
  if (trace.nodes.some((other) => other.made_from.length)) {
    return "Not found in the model; ONNX Runtime may have added it";
  }
  return "Unknown. Read the trace together with its model to see it.";
}

function nodeFacts(trace, nodes) {
  const node = nodes.length === 1 ? nodes[0] : null; // Some facts hold only for a single one.
  const total = (field) => sum(nodes, (member) => member[field] ?? 0);
  const perRun = (field) => total(field) / trace.steadyCount;
  const facts = {};
  if (node) {
    if (trace.recorder === "ort") facts["Input shapes"] = node.inputs || "Not recorded";
    facts.Origin = originOf(trace, node);
    if (node.module !== "/") facts.Module = node.module;
  } else {
    facts.Nodes = whole(nodes.length);
  }

  const share = percent(total("self_us") / (sum(trace.nodes, (other) => other.self_us) || 1));
  facts[`Self time ${trace.per}`] = `${time(perRun("self_us"))}, ${share} of ${trace.timeName}`;
  if (total("least_us")) facts["Its work needs"] = `${time(perRun("least_us"))}, estimated`;
  if (total("device_us")) facts[`Device time ${trace.per}`] = time(perRun("device_us"));
  facts[`Calls ${trace.per}`] = whole(perRun("events"));
  if (node && trace.runs.count - trace.warmUp > 1) {
    const [low, median, high] = node.spread_us.map(time);
    facts["Across runs"] = `median ${median}; 90% take ${low} to ${high}`;
  }
  if (trace.warmUp) facts["In warm-up"] = `${time(total("warm_up_us") / trace.warmUp)} per run`;
  if (node?.provider === "cpu" && node.pool_share !== null) {
    facts["Thread pool"] = `used for ${percent(node.pool_share)} of its time`;
  }
  return facts;
}

function callFacts(trace, row) {
  const { events } = trace;
  const item = trace.labels[events.label[row]];
  const run = events.run[row];
  const took = events.duration[row];

  let length = time(took);
  if (events.nested[row]) length += ` (self time ${time(took - events.nested[row])})`;
  let when = `${time(events.start[row])} into the recording`;
  if (run >= 0) {
    when = `${time(events.start[row] - trace.runs.start_us[run])} into run ${whole(run + 1)}`;
  }
  const facts = { "This call": `${length}, starting ${when}` };

  const shapes = trace.eventShapes[events.shape[row]];
  if (shapes !== item.inputs) facts["Shapes in this call"] = shapes;
  const bytes = events.bytes[row];
  if (bytes) {
    facts.Copied = `${whole(bytes)} bytes`;
    if (took) facts.Copied += `, at ${digits(bytes / took / 1000)} GB/s`;
  }
  const slowRun = trace.slowRuns.find((slow) => slow.run === run);
  if (item.kind === "run" && slowRun) {
    const causes = Object.entries(slowRun.causes);
    const lines = causes.map(([name, us]) => `${plain(name)} (+${time(us)})`);
    facts["Slower than usual in"] = lines.join("\n");
  }
  return facts;
}

function factList(trace, items, event) {
  const listed = (field) => short(distinct(items.map((item) => item[field])).join(", "), 300);
  const facts = {
    Event: KINDS[items[0].kind],
    Operator: listed("operator"),
    Provider: listed("provider"),
  };
  const nodes = items.filter((item) => item.spread_us); // Only the table's nodes have times.
  if (nodes.length) Object.assign(facts, nodeFacts(trace, nodes));
  if (event !== null) Object.assign(facts, callFacts(trace, event));

  const list = element("dl");
  for (const [title, text] of Object.entries(facts)) {
    if (text) list.append(element("div", {}, element("dt", {}, title), element("dd", {}, text)));
  }
  return list;
}

// Each of `actions` becomes a button. With nothing chosen it shows the slowest match, so that a
// search answers at once.
function showDetails(trace, state, actions) {
  const controls = element("div", { className: "controls" });
  const heading = (text) => element("b", {}, short(text, 2000));
  let items = [...state.chosen];
  if (items.length) {
    controls.append(heading(state.title));
    for (const { name, onclick, needsCall } of actions) {
      const disabled = needsCall && state.event === null;
      controls.append(element("button", { onclick, disabled }, name));
    }
  } else {
    const slowest = trace.nodes.find((node) => state.matches(node));
    if (!slowest) {
      $("details").hidden = true;
      return;
    }
    items = [slowest];
    const hint = "Click a bar or a row to see another.";
    controls.append(heading(`Slowest: ${slowest.name}`));
    controls.append(element("span", { className: "quiet screen" }, hint));
  }
  $("details").hidden = false;
  $("details").replaceChildren(controls, factList(trace, items, state.event));
}
