// Draws the visible stretch. Where events outnumber pixels, a column shows what filled its time.

// In pixels. A lane holds its title, and its bars below that.
const LANE = 40;
const TITLE = 16;
const BAR = 22;
const NEAR = 3; // how far from an event the pointer may be
const REVEALED_WIDTH = 12; // the least width of an event that is brought into view
const NAMED_WIDTH = 30; // Narrower bars have no text.
const LETTER_WIDTH = 6.2;
const TICK_SPACING = 85; // at least
const SHORTEST_SPAN_US = 0.05;
const FADED = "#8883";

class Timeline {
  constructor(trace, state) {
    this.trace = trace;
    this.state = state;
    this.canvas = $("timeline");
    this.lanes = trace.events.lanes; // those that are drawn
    this.from = 0; // the times at the left and the right edge
    this.to = 1;
    this.zero = 0; // the time that the axis counts from
    this.home = [0, 1]; // where "Reset zoom" goes
    this.band = null; // the two edges, in pixels, of a stretch that is being marked
    this.colours = [...trace.families.map((family) => family.colour), FADED];
    this.faded = this.colours.length - 1;
    this.shade = new Uint8Array(trace.labels.length); // for each label, its place in `colours`
    this.pendingFrame = 0;
  }

  get width() {
    return this.canvas.clientWidth;
  }

  get span() {
    return this.to - this.from;
  }

  timeAt(x) {
    return this.from + (x / this.width) * this.span;
  }

  // Shows a run or the whole recording, with its own zero and only the lanes that it uses.
  open(from, to) {
    const used = this.trace.events.lanes.filter((lane) => {
      const [first, last] = this.visible(lane, from, to);
      return first < last || (lane.busy && this.state.run === null);
    });
    this.lanes = used.length ? used : this.trace.events.lanes;
    this.zero = from;
    this.home = [from, Math.max(to, from + 1)];
    this.look(...this.home);
  }

  // Shows this stretch, as far as it lies inside the recording.
  look(from, to) {
    const end = Math.max(this.trace.endUs, this.home[1]);
    const span = clamp(to - from, SHORTEST_SPAN_US, end);
    this.from = clamp(from, 0, end - span);
    this.to = this.from + span;
    this.redraw();
  }

  // Multiplies the span, and keeps the time at `x` in its place.
  zoom(factor, x = this.width / 2) {
    const at = this.timeAt(x);
    factor = Math.max(factor, SHORTEST_SPAN_US / this.span);
    this.look(at - (at - this.from) * factor, at + (this.to - at) * factor);
  }

  pan(pixels) {
    const by = (pixels / this.width) * this.span;
    this.look(this.from + by, this.to + by);
  }

  // Brings an event into view, wide enough to be seen.
  reveal(row, closely = false) {
    const { events } = this.trace;
    const start = events.start[row];
    const took = Math.max(events.duration[row], 0.5);
    const lane = events.lanes[events.lane[row]];
    if (!this.lanes.includes(lane)) this.lanes = events.lanes;

    const widest = (took * this.width) / REVEALED_WIDTH;
    const span = closely ? took * 1.5 : clamp(this.span, took, widest);
    if (span !== this.span || start < this.from || start + took > this.to) {
      this.look(start + (took - span) / 2, start + (took + span) / 2);
    }

    const top = this.lanes.indexOf(lane) * LANE;
    const box = $("lanes");
    box.scrollTop = clamp(box.scrollTop, top + LANE - box.clientHeight, top);
    this.redraw();
  }

  // Fades the events of every item that is not lit.
  highlight(isLit) {
    for (const [label, item] of this.trace.labels.entries()) {
      this.shade[label] = isLit(item) ? item.family : this.faded;
    }
    this.redraw();
  }

  // The range of a lane's rows that reach into this stretch.
  visible(lane, from, to) {
    const { start, reach } = this.trace.events;
    const first = bisect(reach, from, lane.first, lane.last);
    return [first, bisect(start, to + 1e-6, first, lane.last)];
  }

  // The row of the event under the pointer or, failing that, of the nearest one close by.
  eventAt(x, y) {
    const lane = this.lanes[Math.floor(y / LANE)];
    if (!lane || y % LANE < TITLE - 2) return null;
    const { start, duration } = this.trace.events;
    const at = this.timeAt(x);
    const [first, last] = this.visible(lane, this.timeAt(x - NEAR), this.timeAt(x + NEAR));
    let nearest = null;
    let least = (NEAR * this.span) / this.width;
    for (let row = first; row < last; row++) {
      const distance = Math.max(start[row] - at, at - start[row] - duration[row], 0);
      if (distance <= least) {
        nearest = row;
        least = distance;
      }
    }
    return nearest;
  }

  // Draws on the next frame, however often it is called before that.
  redraw() {
    if (!this.pendingFrame) this.pendingFrame = requestAnimationFrame(() => this.draw());
  }

  draw() {
    this.pendingFrame = 0;
    const width = this.width;
    if (!width) return;
    const pen = surface(this.canvas, Math.max(this.lanes.length, 1) * LANE + 2);
    const view = { pen, width, scale: width / this.span }; // `scale` is in pixels a microsecond.
    this.drawAxis(view);

    let seen = 0;
    let isSummed = false;
    for (const [place, lane] of this.lanes.entries()) {
      const top = place * LANE + TITLE;
      pen.fillStyle = themed("quiet");
      pen.fillText(lane.name, 2, top - 7);
      // With only a few slices in view, the busy shares would be too coarse to mean anything.
      if (lane.busy && this.span > (8 * this.trace.endUs) / lane.busy.length) {
        this.drawBusy(view, lane.busy, top);
      }
      const [first, last] = this.visible(lane, this.from, this.to);
      seen += last - first;
      if (last - first > 2 * width) {
        this.drawColumns(view, first, last, top);
        isSummed = true;
      } else {
        this.drawBars(view, first, last, top, false);
        this.drawBars(view, first, last, top, true); // The lit ones go on top.
      }
    }
    this.drawMarks(view);
    this.showTitle(seen, isSummed);
  }

  showTitle(seen, isSummed) {
    let title = "Whole recording";
    if (this.state.run !== null) {
      title = `Run ${whole(this.state.run + 1)} of ${whole(this.trace.runs.count)}`;
    }
    title += `: ${time(this.span)} in view, ${counted(seen, "event")}`;
    if (isSummed) title += ", summed for each pixel";
    $("view").textContent = title;
  }

  drawAxis({ pen, width, scale }) {
    // The step is the smallest round time that keeps the ticks apart.
    const least = TICK_SPACING / scale;
    const power = 10 ** Math.floor(Math.log10(least));
    const step = power * [1, 2, 5, 10].find((factor) => factor * power >= least);
    const furthest = Math.max(Math.abs(this.to - this.zero), Math.abs(this.from - this.zero));
    const [size, unit] = unitOf(furthest);
    const decimals = clamp(-Math.floor(Math.log10(step / size) + 1e-9), 0, 9);

    const axis = surface($("axis"), 18);
    axis.fillStyle = themed("quiet");
    pen.fillStyle = "#8882";
    const firstTick = Math.ceil((this.from - this.zero) / step);
    // Counted, so that it ends even where the times are too large to add a step to.
    for (let count = 0; count < 100; count++) {
      const us = (firstTick + count) * step;
      const x = (us + this.zero - this.from) * scale;
      if (x > width) break;
      pen.fillRect(x, 0, 1, this.lanes.length * LANE);
      axis.fillRect(x, 4, 1, 14);
      const text = `${(us / size).toFixed(decimals)} ${unit}`;
      if (x + 4 + axis.measureText(text).width < width) axis.fillText(text, x + 4, 10);
    }
  }

  // Draws a bar for each of these rows that is lit, or else for each that is faded.
  drawBars({ pen, width, scale }, first, last, top, lit) {
    const { start, duration, label } = this.trace.events;
    for (let row = first; row < last; row++) {
      const shade = this.shade[label[row]];
      const isLit = shade !== this.faded;
      if (isLit !== lit) continue;
      const left = Math.max((start[row] - this.from) * scale, 0);
      const length = Math.min((start[row] + duration[row] - this.from) * scale, width) - left;
      if (length < 0) continue;
      const gap = length > 3 ? 1 : 0;
      pen.fillStyle = this.colours[shade];
      pen.fillRect(left, top, Math.max(length - gap, 1), BAR);
      if (length < NAMED_WIDTH) continue;
      const room = length - 6;
      pen.fillStyle = this.textColour(shade);
      pen.fillText(this.barText(row, room), left + 3, top + BAR / 2 + 1, room);
    }
  }

  textColour(shade) {
    if (shade === this.faded) return themed("quiet");
    // The copies and the costliest operator are dark. The grey of the others comes last.
    const isDark = shade < 2 && shade < this.faded - 1;
    return isDark ? "#fff" : "#000";
  }

  // What fits of an event's name into so many pixels: all of it, its end, or its operator.
  barText(row, pixels) {
    const { label, run } = this.trace.events;
    const item = this.trace.labels[label[row]];
    const name = item.kind === "run" && run[row] >= 0 ? `Run ${whole(run[row] + 1)}` : item.name;
    const letters = Math.floor(pixels / LETTER_WIDTH);
    if (name.length <= letters) return name;
    if (letters > 20) return `…${name.slice(1 - letters)}`;
    return (item.operator || name).slice(0, letters);
  }

  // For each column of pixels and then each colour, how much of it these rows fill.
  fillColumns({ width, scale }, first, last) {
    const { start, duration, label } = this.trace.events;
    const { shade, from } = this;
    const shades = this.colours.length;
    const filled = new Float32Array((width + 1) * shades);
    // This may run for a million rows on each frame.
    for (let row = first; row < last; row++) {
      const right = Math.min((start[row] + duration[row] - from) * scale + 1e-6, width);
      const rowShade = shade[label[row]];
      let left = Math.max((start[row] - from) * scale, 0);
      for (let x = left | 0; left < right; x++) {
        filled[x * shades + rowShade] += Math.min(right, x + 1) - left;
        left = x + 1;
      }
    }
    return filled;
  }

  drawColumns(view, first, last, top) {
    const { pen, width } = view;
    const filled = this.fillColumns(view, first, last);
    const shades = this.colours.length;
    for (let x = 0; x < width; x++) {
      const shares = filled.subarray(x * shades, (x + 1) * shades);
      const total = Math.max(sum(shares), 1);
      let bottom = top + BAR;
      for (let shade = 0; shade < shades; shade++) {
        if (!shares[shade]) continue;
        // The lowest part is never too thin to see: that is how a search shows among a million.
        const least = bottom === top + BAR ? 2 : 0;
        const height = Math.min(Math.max((BAR * shares[shade]) / total, least), bottom - top);
        bottom -= height;
        pen.fillStyle = this.colours[shade];
        pen.fillRect(x, bottom, 1, height);
      }
    }
  }

  // Behind the events: how busy the lane was, also where its events were left out.
  drawBusy({ pen, scale }, busy, top) {
    const sliceUs = this.trace.endUs / busy.length;
    pen.fillStyle = FADED;
    pen.beginPath();
    for (const [slice, share] of busy.entries()) {
      const left = (slice * sliceUs - this.from) * scale;
      pen.rect(left, top + BAR * (1 - share), sliceUs * scale, BAR * share);
    }
    pen.fill();
  }

  // Draws a frame around the chosen event, and the band that is being marked.
  drawMarks({ pen, width, scale }) {
    const { start, duration, lane, lanes } = this.trace.events;
    const row = this.state.event;
    const place = row === null ? -1 : this.lanes.indexOf(lanes[lane[row]]);
    if (place >= 0) {
      // An edge that is out of view is drawn just outside the canvas.
      const xOf = (us) => clamp((us - this.from) * scale, -9, width + 9);
      const left = xOf(start[row]);
      const right = xOf(start[row] + duration[row]);
      pen.strokeStyle = themed("ink");
      pen.lineWidth = 2;
      pen.strokeRect(left - 1, place * LANE + TITLE - 1, right - left + 2, BAR + 2);
    }
    if (this.band) {
      const [begin, end] = this.band;
      pen.fillStyle = themed("mark");
      pen.fillRect(begin, 0, end - begin, this.lanes.length * LANE);
    }
  }
}
