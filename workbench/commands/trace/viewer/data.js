// Unpacks the Content of page.py. Times are microseconds from the start of the recording.
// There may be a million events, so they stay in typed arrays, one for each column.

// What the times of the table are called, by the recorder.
const TIME_NAMES = { nsys: "GPU time", "trtexec-profile": "layer time" };

// The reverse of packing.compressed.
async function inflate(text) {
  const binary = atob(text.replaceAll("-", "+").replaceAll("_", "/"));
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = binary.charCodeAt(at);
  const stream = new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

// The reverse of packing.pack. The columns named in `indices` become integers.
async function unpack({ rows, widths, bdata }, indices = []) {
  const bytes = await inflate(bdata);
  const columns = {};
  let offset = 0;
  for (const [name, width] of Object.entries(widths)) {
    const column = indices.includes(name) ? new Int32Array(rows) : new Float64Array(rows);
    columns[name] = column;
    if (!width) continue; // All its numbers are zero.
    for (let row = 0; row < rows; row++) {
      // By multiplying, since JavaScript shifts only 32 bits.
      let value = 0;
      for (let plane = width - 1; plane > 0; plane--) {
        value = value * 256 + bytes[offset + plane * rows + row];
      }
      const lowest = bytes[offset + row]; // Its lowest bit is the sign.
      value = value * 128 + (lowest >> 1);
      column[row] = lowest & 1 ? -value - 1 : value;
    }
    offset += width * rows;
  }
  return columns;
}

// The reverse of page.pack_runs.
async function readRuns(packed) {
  const count = packed.columns.rows;
  const columns = await unpack(packed.columns);
  for (let run = 1; run < count; run++) columns.start_us[run] += columns.start_us[run - 1];
  for (const column of Object.values(columns)) {
    for (let run = 0; run < count; run++) column[run] /= packed.ticksPerUs;
  }
  return { count, ...columns };
}

// A lane's events are the rows from `first` up to, but not including, `last`.
const emptyLane = (name) => ({ name: plain(name), first: 0, last: 0 });

// The reverse of packing.pack_events. Events lie lane by lane, in order of their start.
async function readEvents(table, runCount) {
  const count = table.columns.rows;
  const ticks = table.ticks_per_us;
  const columns = await unpack(table.columns, ["lane", "label", "shape", "run"]);
  const { gap, duration, nested, run } = columns;
  const start = gap; // Each gap is replaced by the start, which saves a column.
  const reach = new Float64Array(count); // the latest end so far in the lane, for binary search
  const held = new Uint8Array(runCount); // whether a run has events here
  const lanes = table.lanes.map(emptyLane);
  let end = 0;
  for (let row = 0; row < count; row++) {
    const begin = end + gap[row];
    end = begin + duration[row];
    start[row] = begin / ticks;
    duration[row] /= ticks;
    nested[row] /= ticks;
    if (row > 0) run[row] += run[row - 1];
    if (run[row] >= 0) held[run[row]] = 1;
    const lane = lanes[columns.lane[row]];
    if (lane.last === 0) {
      lane.first = row;
      reach[row] = end / ticks;
    } else {
      reach[row] = Math.max(end / ticks, reach[row - 1]);
    }
    lane.last = row + 1;
  }
  return { ...columns, start, reach, held, lanes, count };
}

// Gives each lane its busy shares, which stand in for the events that were left out.
function addBusyShares(lanes, busyByName) {
  for (const [name, busy] of busyByName) {
    let lane = lanes.find((other) => other.name === plain(name));
    if (!lane) {
      lane = emptyLane(name);
      lanes.push(lane);
    }
    lane.busy = busy;
  }
}

const isCopy = (kind, operator) => kind === "copy" || /^(Memcpy|[hd]2[hd]$)/.test(operator);

// An item is a node of the table, or anything else that has events, such as a run or a wait.
function makeItem(kind, fields, ortNames) {
  const item = {
    ...fields,
    kind,
    name: plain(fields.name) || "(no name)",
    operator: plain(fields.operator),
    provider: plain(fields.provider),
    isCopy: isCopy(kind, fields.operator),
    inputs: plain(fields.inputs ?? ""),
    module: fields.module ? plain(`/${fields.module.join("/")}`) : "",
    made_from: (fields.made_from ?? []).map(plain),
  };
  const searched = [item.name, item.operator, item.provider, item.inputs, item.module];
  const ortName = Object.hasOwn(ortNames, item.provider) ? ortNames[item.provider] : "";
  item.words = asSearched([...searched, ortName, ...item.made_from].join(" "));
  return item;
}

// Returns the items of the table's nodes, the item of each label of the events, and all of them.
function readItems(content) {
  const identity = ({ name, operator, provider }) => JSON.stringify([name, operator, provider]);
  const nodes = [];
  const byIdentity = new Map();
  for (const node of content.nodes) {
    const item = makeItem("node", node, content.ortNames);
    nodes.push(item);
    byIdentity.set(identity(node), item);
  }
  const labels = [];
  for (const [kind, name, operator, provider] of content.events.labels) {
    const fields = { name, operator, provider };
    const isInTable = ["node", "copy"].includes(kind) && byIdentity.has(identity(fields));
    if (isInTable) labels.push(byIdentity.get(identity(fields)));
    else labels.push(makeItem(kind, fields, content.ortNames));
  }
  return { nodes, labels, items: distinct([...nodes, ...labels]) };
}

// The costliest operators get a colour each, as in the plots. Sets each item's `family` to its
// place in the list that is returned.
function colourItems(nodes, items, colours) {
  const spent = new Map();
  for (const node of nodes) {
    if (node.isCopy || !node.operator) continue;
    const tieBreak = node.warm_up_us * 1e-9;
    spent.set(node.operator, (spent.get(node.operator) ?? 0) + node.self_us + tieBreak);
  }
  const operators = [...spent.keys()].sort((one, other) => spent.get(other) - spent.get(one));
  const costliest = operators.slice(0, colours.series.length);
  const families = [
    { name: "copies", colour: colours.copies },
    ...costliest.map((name, place) => ({ name, colour: colours.series[place] })),
    { name: "others", colour: colours.others },
  ];
  for (const item of items) {
    if (item.isCopy) item.family = 0;
    else if (costliest.includes(item.operator)) item.family = 1 + costliest.indexOf(item.operator);
    else item.family = families.length - 1;
  }
  return families;
}

async function readTrace() {
  const content = JSON.parse(new TextDecoder().decode(await inflate($("content").textContent)));
  const runs = await readRuns(content.runs);
  const events = await readEvents(content.events, runs.count);
  if (content.events.left_out) addBusyShares(events.lanes, content.busy);
  const { nodes, labels, items } = readItems(content);
  return {
    ...content,
    nodes,
    labels,
    items,
    runs,
    events,
    families: colourItems(nodes, items, content.colours),
    timeName: TIME_NAMES[content.recorder] ?? "node time",
    eventShapes: content.events.shapes.map(plain),
    leftOut: content.events.left_out,
    lanesLeftOut: content.events.lanes_left_out,
  };
}

// The first place from `low` whose value is at least `wanted`, or else `high`.
function bisect(values, wanted, low, high) {
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (values[middle] < wanted) low = middle + 1;
    else high = middle;
  }
  return low;
}
