// The mouse, fingers and keys on the timeline. A plain wheel still scrolls the page.

const CLICK_SLACK = 4; // pixels that the pointer may move in a click
const PIXELS_PER_LINE = 30; // for a wheel that counts in lines

// `pick` is given the row of an event, or null. `hover` returns the text of a row's tip.
function listen(timeline, { pick, hover }) {
  listenToPointers(timeline, pick, hover);
  listenToWheel(timeline);
  listenToButtonsAndKeys(timeline, pick);
}

function listenToPointers(timeline, pick, hover) {
  const { canvas } = timeline;
  const pressed = new Map(); // the x of each pointer that is down, by its id
  let moved = 0; // pixels since the first went down

  function distanceOfFingers() {
    const [one, other] = pressed.values();
    return Math.abs(one - other) || 1;
  }

  canvas.onpointerdown = (event) => {
    if (event.button) return;
    canvas.setPointerCapture(event.pointerId);
    pressed.set(event.pointerId, event.offsetX);
    moved = pressed.size > 1 ? Infinity : 0; // A pinch is never a click.
    timeline.band = event.shiftKey ? [event.offsetX, event.offsetX] : null;
  };

  canvas.onpointermove = (event) => {
    const x = event.offsetX;
    if (!pressed.has(event.pointerId)) {
      showTip(event, hover(timeline.eventAt(x, event.offsetY)));
      return;
    }
    const by = x - pressed.get(event.pointerId);
    const distanceBefore = distanceOfFingers();
    pressed.set(event.pointerId, x);
    moved += Math.abs(by);
    showTip(event, "");
    if (pressed.size === 2) {
      const middle = sum([...pressed.values()]) / 2;
      timeline.zoom(distanceBefore / distanceOfFingers(), middle);
    } else if (timeline.band) {
      timeline.band[1] = x;
    } else {
      timeline.pan(-by);
    }
    timeline.redraw();
  };

  function release(event) {
    if (!pressed.delete(event.pointerId)) return;
    const { band } = timeline;
    timeline.band = null;
    if (moved < CLICK_SLACK && event.type === "pointerup") {
      pick(timeline.eventAt(event.offsetX, event.offsetY));
    } else if (band) {
      timeline.look(timeline.timeAt(Math.min(...band)), timeline.timeAt(Math.max(...band)));
    }
  }

  canvas.onpointerup = release;
  canvas.onpointercancel = release;
  canvas.onpointerleave = (event) => showTip(event, "");
  canvas.ondblclick = (event) => timeline.zoom(0.2, event.offsetX);
}

function listenToWheel(timeline) {
  function onWheel(event) {
    const unit = event.deltaMode ? PIXELS_PER_LINE : 1;
    if (event.ctrlKey || event.metaKey) {
      // A pinch on a touchpad arrives so too. The limit keeps one notch of a wheel from jumping.
      const pixels = clamp(event.deltaY * unit, -50, 50);
      timeline.zoom(Math.exp(pixels / 100), event.offsetX);
      event.preventDefault();
    } else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
      timeline.pan(event.deltaX * unit);
      event.preventDefault();
    }
  }

  timeline.canvas.addEventListener("wheel", onWheel, { passive: false });
}

function listenToButtonsAndKeys(timeline, pick) {
  const closer = () => timeline.zoom(0.5);
  const further = () => timeline.zoom(2);
  const reset = () => timeline.look(...timeline.home);
  const left = () => timeline.pan(-timeline.width / 5);
  const right = () => timeline.pan(timeline.width / 5);
  $("zoom-in").onclick = closer;
  $("zoom-out").onclick = further;
  $("fit").onclick = reset;
  const actions = {
    w: closer,
    "+": closer,
    s: further,
    "-": further,
    a: left,
    arrowleft: left,
    d: right,
    arrowright: right,
    0: reset,
    escape: () => pick(null),
  };
  timeline.canvas.onkeydown = (event) => {
    const action = actions[event.key.toLowerCase()];
    if (!action || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    action();
  };
}
