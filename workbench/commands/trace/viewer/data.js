// Unpacks what page.py embedded. Times are microseconds from the start of the recording.
async function inflate(text) {
  const binary = atob(text.replaceAll("-", "+").replaceAll("_", "/"));
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = binary.charCodeAt(at);
  const stream = new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

// The reverse of packing.pack.
async function unpack({ rows, widths, bdata }, indices = []) {
  const bytes = await inflate(bdata), columns = {};
  let offset = 0;
  for (const [name, width] of Object.entries(widths)) {
    const column = (columns[name] = indices.includes(name) ? new Int32Array(rows) : new Float64Array(rows));
    for (let row = 0; width && row < rows; row++) {
      const low = bytes[offset + row];
      let value = 0;
      for (let plane = width - 1; plane > 0; plane--) value = value * 256 + bytes[offset + plane * rows + row];
      value = value * 128 + (low >> 1);
      column[row] = low & 1 ? -value - 1 : value;
    }
    offset += width * rows;
  }
  return columns;
}

async function readRuns({ runs: { columns: runs, ticksPerUs: runTicks } }) {
  const columns = await unpack(runs), starts = columns.start_us;
  for (let run = 1; run < runs.rows; run++) starts[run] += starts[run - 1];
  for (const column of Object.values(columns)) column.forEach((value, run) => (column[run] = value / runTicks));
  return { count: runs.rows, ...columns };
}

// Events lie lane by lane, in order. `reach` is the latest end so far, for binary search.
async function readEvents({ columns, lanes: names, ticks_per_us: ticks }, runCount) {
  const events = await unpack(columns, ["lane", "label", "shape", "run"]);
  const { gap: start, duration, nested, lane, run } = events;
  const reach = new Float64Array(columns.rows), held = new Uint8Array(runCount);
  const lanes = names.map((name) => ({ name: plain(name), first: 0, last: 0 }));
  for (let row = 0, end = 0; row < columns.rows; row++) {
    const begin = end + start[row], own = lanes[lane[row]], opens = !own.last;
    end = begin + duration[row];
    start[row] = begin / ticks;
    duration[row] /= ticks;
    nested[row] /= ticks;
    if (row) run[row] += run[row - 1];
    if (run[row] >= 0) held[run[row]] = 1;
    reach[row] = opens ? end / ticks : Math.max(end / ticks, reach[row - 1]);
    if (opens) own.first = row;
    own.last = row + 1;
  }
  return { ...events, start, reach, held, lanes, count: columns.rows };
}

const isCopy = (kind, operator) => kind === "copy" || /^(Memcpy|[hd]2[hd]$)/.test(operator);

// An item is a node of the table, or anything else that has events, such as a run or a wait.
function readItems({ nodes, events }) {
  const item = (kind, name, operator, provider, more = {}) => ({
    ...more, kind, name: plain(name) || "(no name)", operator: plain(operator), provider: plain(provider),
    isCopy: isCopy(kind, operator), inputs: plain(more.inputs ?? ""),
    module: more.module ? plain(`/${more.module.join("/")}`) : "", made_from: (more.made_from ?? []).map(plain),
  });
  const byName = new Map();
  const listed = nodes.map((node) => {
    const made = item("node", node.name, node.operator, node.provider, node);
    byName.set(JSON.stringify([node.name, node.operator, node.provider]), made);
    return made;
  });
  const labels = events.labels.map(([kind, ...names]) =>
    (["node", "copy"].includes(kind) && byName.get(JSON.stringify(names))) || item(kind, ...names));
  const items = [...new Set([...listed, ...labels])];
  for (const each of items)
    each.words = [each.name, each.operator, each.provider, each.inputs, each.module, ...each.made_from].join(" ").toLowerCase();
  return { nodes: listed, labels, items };
}

// The costliest operators get a colour each, as in the plots.
function colourItems({ nodes, items }, { series, copies, others }) {
  const spent = new Map();
  for (const node of nodes)
    if (!node.isCopy && node.operator) spent.set(node.operator, (spent.get(node.operator) ?? 0) + node.self_us + node.warm_up_us * 1e-9);
  const top = [...spent.keys()].sort((a, b) => spent.get(b) - spent.get(a)).slice(0, series.length);
  const families = [{ name: "copies", colour: copies }, ...top.map((name, n) => ({ name, colour: series[n] })), { name: "others", colour: others }];
  for (const each of items) each.family = each.isCopy ? 0 : top.indexOf(each.operator) + 1 || families.length - 1;
  return families;
}

async function readTrace() {
  const content = JSON.parse(new TextDecoder().decode(await inflate($("content").textContent)));
  const runs = await readRuns(content), items = readItems(content);
  const events = await readEvents(content.events, runs.count);
  for (const [name, busy] of content.events.left_out ? content.busy : []) {
    let lane = events.lanes.find((each) => each.name === plain(name));
    if (!lane) events.lanes.push((lane = { name: plain(name), first: 0, last: 0 }));
    lane.busy = busy;
  }
  return {
    ...content, ...items, timeName: { nsys: "GPU time", "trtexec-profile": "layer time" }[content.recorder] ?? "node time",
    runs, events, families: colourItems(items, content.colours),
    eventShapes: content.events.shapes.map(plain), leftOut: content.events.left_out, lanesLeftOut: content.events.lanes_left_out,
  };
}

// The first place from `low` whose value is at least `wanted`.
function bisect(values, wanted, low, high) {
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (values[middle] < wanted) low = middle + 1;
    else high = middle;
  }
  return low;
}
