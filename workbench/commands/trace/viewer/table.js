// The whole node table. DataTables sorts and pages it; its times cover every run after warm-up.

// The title of the first column, by the grouping.
const NAME_TITLES = {
  node: "Node",
  operator: "Operator",
  provider: "Provider",
  module: "Module",
  shape: "Input shapes",
};
const LONG_TEXT = 24; // Longer texts may wrap.

// A column for DataTables. `field` is the key in a row, and `shown` words its value. The classes
// "medium" and "wide" hide a column on a screen that is narrower than that.
function tableColumn(title, field, className, shown) {
  function render(value, purpose) {
    if (purpose !== "display") return value;
    // As a text node, so that DataTables never reads a name as HTML.
    return element("span", { className: value.length > LONG_TEXT ? "long" : "" }, shown(value));
  }
  return { title, name: title, data: field, className, searchable: false, render };
}

function textColumn(title, field, className) {
  const longest = field === "operator" ? 60 : 140;
  const column = tableColumn(title, field, className, (text) => short(text, longest));
  return { ...column, type: "string", orderSequence: ["asc", "desc"] };
}

function numberColumn(title, field, className, shown) {
  const column = tableColumn(title, field, `number ${className}`, shown);
  return { ...column, type: "num", orderSequence: ["desc", "asc"] };
}

// What the nodes of one row have in common.
function groupKey(node, grouping) {
  if (grouping === "node") return node;
  if (grouping === "operator") return `${node.operator}\n${node.provider}`;
  return node[grouping];
}

class NodeTable {
  // `choose` is given the items and the name of a row that was clicked.
  static async load(trace, state, choose) {
    const source = new Blob([await inflate($("library").textContent)], { type: "text/javascript" });
    const { jQuery } = await import(URL.createObjectURL(source));
    return new NodeTable(jQuery.fn.dataTable, trace, state, choose);
  }

  constructor(DataTable, trace, state, choose) {
    this.DataTable = DataTable;
    this.trace = trace;
    this.state = state;
    this.choose = choose;
    this.totalUs = sum(trace.nodes, (node) => node.self_us) || 1;
    this.grid = null;
    this.shownColumns = [];
  }

  // The share of all node time, of a time per run.
  share(us) {
    return (us * this.trace.steadyCount) / this.totalUs;
  }

  // Each node's self time in the open run, or null if that run's events are not here.
  timesInRun() {
    const { events, labels } = this.trace;
    const { run } = this.state;
    if (run === null || !events.held[run]) return null;
    const times = new Map();
    for (let row = 0; row < events.count; row++) {
      if (events.run[row] !== run) continue;
      const item = labels[events.label[row]];
      times.set(item, (times.get(item) ?? 0) + events.duration[row] - events.nested[row]);
    }
    return times;
  }

  shapeRows() {
    const { trace, state } = this;
    // A shape's row covers all providers, so the choice of one can only narrow the operators.
    const operators = new Set();
    for (const node of trace.nodes) {
      if (!state.provider || node.provider === state.provider) operators.add(node.operator);
    }
    const rows = [];
    for (const shape of trace.shapes) {
      const operator = plain(shape.operator);
      const inputs = plain(shape.inputs);
      const hasShape = (node) => node.operator === operator && node.inputs === inputs;
      const row = {
        name: inputs,
        operator,
        provider: state.provider,
        words: `${operator} ${inputs}`.toLowerCase(),
        isCopy: isCopy("", operator),
        items: () => trace.nodes.filter(hasShape),
        us: shape.self_us / trace.steadyCount,
        calls: shape.events / trace.steadyCount,
      };
      if (operators.has(operator) && state.matches(row)) rows.push(row);
    }
    return rows;
  }

  nodeRows(timesInRun) {
    const { trace, state } = this;
    const groups = new Map();
    for (const node of trace.nodes) {
      if (!state.matches(node)) continue;
      const key = groupKey(node, state.grouping);
      if (!groups.has(key)) groups.set(key, []);
      groups.get(key).push(node);
    }
    const rows = [];
    for (const nodes of groups.values()) {
      const [first] = nodes;
      rows.push({
        name: state.grouping === "node" ? first.name : first[state.grouping],
        operator: first.operator,
        provider: first.provider,
        inputs: first.inputs,
        items: () => nodes,
        nodes: nodes.length,
        us: sum(nodes, (node) => node.self_us) / trace.steadyCount,
        calls: sum(nodes, (node) => node.events) / trace.steadyCount,
        device: sum(nodes, (node) => node.device_us ?? 0) / trace.steadyCount,
        spare: sum(nodes, (node) => node.self_us - (node.least_us ?? 0)) / trace.steadyCount,
        inRun: sum(nodes, (node) => timesInRun?.get(node) ?? 0),
      });
    }
    return rows;
  }

  columns(hasTimesInRun) {
    const { trace } = this;
    const { grouping, run } = this.state;
    const onHost = trace.recorder === "ort";
    const byNode = grouping === "node";
    const byShape = grouping === "shape";

    const nameTitle = byNode && !onHost ? "Name" : NAME_TITLES[grouping];
    const columns = [textColumn(nameTitle, "name", "name")];
    if (onHost && byNode) columns.push(textColumn("Operator", "operator", "medium"));
    if (onHost && byShape) columns.push(textColumn("Operator", "operator", ""));
    if (byNode || grouping === "operator") {
      columns.push(textColumn("Provider", "provider", "medium"));
    }
    if (!byNode && !byShape) columns.push(numberColumn("Nodes", "nodes", "medium", whole));
    columns.push(numberColumn(`Self time ${trace.per}`, "us", "", time), this.shareColumn());
    if (!byShape && trace.nodes.some((node) => node.least_us)) {
      columns.push(numberColumn("Could be won", "spare", "medium", time));
    }
    if (hasTimesInRun) {
      // Its name is the same for each run, so that the table stays sorted by it.
      const column = numberColumn(`In run\u00a0${whole(run + 1)}`, "inRun", "", time);
      columns.push({ ...column, name: "run" });
    }
    if (!byShape && trace.nodes.some((node) => node.device_us)) {
      columns.push(numberColumn(`Device time ${trace.per}`, "device", "medium", time));
    }
    columns.push(numberColumn(`Calls ${trace.per}`, "calls", "medium", whole));
    if (byNode && trace.nodes.some((node) => node.inputs)) {
      columns.push(textColumn("Input shapes", "inputs", "wide"));
    }
    return columns;
  }

  // Each of its cells has a bar behind the number.
  shareColumn() {
    const shown = (us) => percent(this.share(us));
    const column = numberColumn(`Share of ${this.trace.timeName}`, "us", "", shown);
    column.createdCell = (cell, us) => {
      const filled = `${100 * this.share(us)}%`;
      cell.style.background = `linear-gradient(to left, var(--mark) ${filled}, transparent 0)`;
    };
    return column;
  }

  // The column that the table was sorted by, if it is among these, or else the self time.
  orderAmong(columns) {
    const [sorted, direction] = this.grid?.order()[0] ?? [];
    const place = columns.findIndex((column) => column.name === this.shownColumns[sorted]?.name);
    if (place >= 0) return [place, direction];
    return [columns.findIndex((column) => column.data === "us"), "desc"];
  }

  // Builds the table anew, since its columns depend on what the reader chose.
  show() {
    const byShape = this.state.grouping === "shape";
    const timesInRun = byShape ? null : this.timesInRun();
    const rows = byShape ? this.shapeRows() : this.nodeRows(timesInRun);
    const columns = this.columns(timesInRun !== null);
    const options = {
      data: rows,
      columns,
      order: [this.orderAmong(columns)],
      pageLength: this.grid?.page.len() ?? 10,
      lengthMenu: [10, 25, 100],
      autoWidth: false,
      searching: false,
      layout: {
        topStart: null,
        topEnd: null,
        bottomStart: ["info", "pageLength"],
        bottomEnd: { paging: { buttons: 5, firstLast: false } },
      },
      language: {
        emptyTable: this.trace.nodes.length ? "No node matches." : "The trace has no nodes.",
        info: "Rows _START_ to _END_ of _TOTAL_",
        infoEmpty: "",
        lengthMenu: "_MENU_ rows on a page",
      },
      createdRow: (line, row) => this.makeClickable(line, row),
    };
    this.grid?.destroy();
    this.shownColumns = columns;
    const table = element("table");
    $("table").replaceChildren(table);
    this.grid = new this.DataTable(table, options);
    this.grid.on("draw", () => this.mark());
    this.mark();
    this.showNotes(rows, byShape);
  }

  makeClickable(line, row) {
    line.tabIndex = 0;
    line.onclick = () => this.choose(row.items(), row.name);
    line.onkeydown = (event) => {
      if (event.key === "Enter") line.click();
    };
  }

  showNotes(rows, byShape) {
    const { trace } = this;
    let count = counted(rows.length, "shape");
    if (!byShape) {
      const matching = sum(rows, (row) => row.nodes);
      const noun = trace.recorder === "ort" ? "node" : "name";
      count = `${whole(matching)} of ${counted(trace.nodes.length, noun)}`;
    }
    const spent = sum(rows, (row) => row.us);
    const share = `${percent(this.share(spent))} of ${trace.timeName}`;
    $("matched").textContent = `${count}: ${time(spent)} ${trace.per}, ${share}`;

    const notes = ["Self time leaves out nested nodes."];
    if (trace.warmUp) notes.push("Times per run are means after warm-up.");
    if (byShape) notes.push("Shapes cover all providers; the 500 slowest are kept.");
    notes.push("Click a column's title to sort.");
    $("table-note").textContent = notes.join(" ");
  }

  // Marks the rows that hold a chosen item.
  mark() {
    const isChosen = (item) => this.state.chosen.has(item);
    for (const line of $("table").querySelectorAll("tbody tr")) {
      const items = this.grid.row(line).data()?.items() ?? [];
      line.classList.toggle("chosen", items.some(isChosen));
    }
  }

  // Turns to the page that holds this item.
  turnTo(item) {
    if (this.state.grouping === "shape") return;
    const rows = this.grid.rows({ order: "current" }).data().toArray();
    const place = rows.findIndex((row) => row.items().includes(item));
    if (place >= 0) this.grid.page(Math.floor(place / this.grid.page.len())).draw("page");
  }
}
