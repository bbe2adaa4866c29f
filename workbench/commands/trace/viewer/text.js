// Numbers as people read them, and elements. Names from a trace only ever become text nodes.

// Terminal colours, control characters, and marks that change the direction of text.
const UNPRINTABLE = /\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;

const $ = (id) => document.getElementById(id);
const plain = (text) => text.replace(UNPRINTABLE, "");
const whole = (value) => value.toLocaleString("en-US", { maximumFractionDigits: 2 });
const digits = (value) => value.toLocaleString("en-US", { maximumSignificantDigits: 3 });
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const distinct = (values) => [...new Set(values)];

// Adds up a value of each item, or else the items themselves.
function sum(items, valueOf = (item) => item) {
  return items.reduce((total, item) => total + valueOf(item), 0);
}

// Spells shapes and event names in one way. `_as_searched` in result.py does the same.
function asSearched(text) {
  const plainer = text.toLowerCase().replaceAll("×", "x").replaceAll("_kernel_time", "");
  return plainer.replace(/[[(]?(\d+(?:,\s*\d+)+)[\])]?/g, (_, sides) => sides.replace(/,\s*/g, "x"));
}

// Cuts the middle out of a text that is too long.
function short(text, most) {
  if (text.length <= most) return text;
  return `${text.slice(0, most / 2 - 1)}…${text.slice(-most / 2)}`;
}

function percent(share) {
  if (share > 0 && share < 0.001) return "<0.1%";
  return `${(100 * share).toFixed(1)}%`;
}

// The unit that suits a time: its size in microseconds, and its name.
function unitOf(us) {
  if (us >= 1e6) return [1e6, "s"];
  if (us >= 1e3) return [1e3, "ms"];
  return [1, "µs"];
}

function time(us) {
  const [size, unit] = unitOf(Math.abs(us));
  return `${digits(us / size)} ${unit}`;
}

function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function legendKey(colour, text) {
  return element("span", {}, element("i", { style: `background:${colour}` }), text);
}

// A colour of viewer.css, in the present theme.
function themed(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
}

// Clears a canvas, sets it to the screen's resolution, and returns a pen that draws in CSS pixels.
function surface(canvas, height) {
  const ratio = devicePixelRatio || 1;
  canvas.style.height = `${height}px`;
  canvas.width = canvas.clientWidth * ratio;
  canvas.height = height * ratio;
  const pen = canvas.getContext("2d");
  pen.scale(ratio, ratio);
  pen.font = "11px system-ui, sans-serif";
  pen.textBaseline = "middle";
  return pen;
}

// Shows a text beside the pointer. An empty one hides the tip.
function showTip(event, text) {
  const tip = $("tip");
  tip.hidden = !text;
  tip.textContent = text;
  if (!text) return;
  tip.style.left = "0"; // At the right edge it would wrap, and its width would be measured wrongly.
  tip.style.left = `${clamp(event.clientX + 12, 0, innerWidth - tip.offsetWidth - 4)}px`;
  tip.style.top = `${event.clientY + 16}px`;
}
