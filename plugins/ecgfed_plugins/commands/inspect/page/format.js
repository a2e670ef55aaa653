// Small helpers. Names reach the page through textContent and fillText only, so they stay text.

const byId = (id) => document.getElementById(id);
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const numbers = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });
const figure = (value) => (value === null ? "" : numbers.format(value));

function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

/** "9.5 s" below a minute, then "1:09.5" and "1:01:09.5". */
function clock(seconds, decimals = 0) {
  const rounded = Number(seconds.toFixed(decimals));
  if (rounded < 60) return `${rounded} s`;
  const minutes = Math.floor(rounded / 60);
  const rest = (rounded % 60).toFixed(decimals).replace(/^\d(?!\d)/, "0$&");
  if (minutes < 60) return `${minutes}:${rest}`;
  return `${Math.floor(minutes / 60)}:${String(minutes % 60).padStart(2, "0")}:${rest}`;
}

function remarksOf(row) {
  return row.notes.map(([, leftOut, reason, detail]) => ({
    text: `${leftOut ? "Left out, " : ""}${reason}${detail ? `: ${detail}` : ""}`,
    kind: leftOut ? "left-out" : "note",
  }));
}

const remarkElements = (row) => remarksOf(row).map(({ text, kind }) => element("span", text, kind));

/** The index of the first of the rising `values` that is at least `value`. */
function firstFrom(values, value) {
  let [low, high] = [0, values.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (values[middle] < value) low = middle + 1;
    else high = middle;
  }
  return low;
}

const colours = {};
const colour = (name) => (colours[name] ??= getComputedStyle(document.body).getPropertyValue(`--${name}`));

/** A cleared canvas's pen, which draws in CSS pixels at the screen's own sharpness. */
function penFor(canvas) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((size) => Math.round(size * devicePixelRatio));
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  const pen = canvas.getContext("2d");
  pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  pen.clearRect(0, 0, canvas.clientWidth, canvas.clientHeight);
  pen.font = "12px system-ui, sans-serif";
  return pen;
}
