// Draws one view of a record on ECG paper.

const MILLIMETRE = 4;
const [MARKS_HEIGHT, AXIS_HEIGHT] = [40, 20];
const SECONDS_STEPS = [0.01, 0.04, 0.2, 1, 5, 10, 30, 60, 300, 600, 1800, 3600];
const MILLIVOLT_STEPS = [0.05, 0.1, 0.5, 1, 5, 10, 50];
const MEDIAN_SAMPLES = 500;

// Many leads lie closer together, and their waves overlap as on paper. The outer two keep their room.
const ROOMY_LANE = 40 * MILLIMETRE;
const laneHeight = (leads) => (leads > 3 ? ROOMY_LANE / 2 : ROOMY_LANE);
const paperHeight = (leads) => MARKS_HEIGHT + ROOMY_LANE + (leads - 1) * laneHeight(leads) + AXIS_HEIGHT;
const stepOver = (steps, least) => steps.find((step) => step >= least) ?? steps.at(-1);

/** `view` has start and span in seconds, gain in pixels a millivolt, and the layers to show. */
function drawPaper(canvas, record, shownParts, view) {
  const [width, bottom] = [canvas.clientWidth, canvas.clientHeight - AXIS_HEIGHT];
  const speed = width / view.span;
  const sheet = { ...view, pen: penFor(canvas), width, bottom, speed, x: (time) => (time - view.start) * speed };
  const square = drawGrid(sheet);
  drawTimes(sheet);
  drawBeats(sheet, record);
  record.leads.forEach((_, lead) => drawLead(sheet, record, shownParts, lead));
  drawCalibration(sheet);
  return square;
}

function* multiples(step, from, to) {
  for (let count = Math.ceil(from / step); count * step <= to; count++) yield count * step;
}

function drawGrid({ pen, width, bottom, speed, start, span, gain, x }) {
  const least = 3.5 * MILLIMETRE;
  const square = { seconds: stepOver(SECONDS_STEPS, least / speed), millivolts: stepOver(MILLIVOLT_STEPS, least / gain) };
  pen.fillStyle = colour("paper");
  pen.fillRect(0, MARKS_HEIGHT, width, bottom - MARKS_HEIGHT);
  for (const [name, share] of [["fine-grid", 1 / 5], ["grid", 1]]) {
    pen.fillStyle = colour(name);
    for (const time of multiples(square.seconds * share, start, start + span)) {
      pen.fillRect(Math.round(x(time)), MARKS_HEIGHT, 1, bottom - MARKS_HEIGHT);
    }
    for (const y of multiples(square.millivolts * share * gain, 0, bottom - MARKS_HEIGHT)) {
      pen.fillRect(0, MARKS_HEIGHT + Math.round(y), width, 1);
    }
  }
  return square;
}

function drawTimes({ pen, bottom, speed, start, span, x }) {
  const step = stepOver(SECONDS_STEPS, 75 / speed);
  Object.assign(pen, { fillStyle: colour("muted"), textAlign: "left" });
  for (const time of multiples(step, start, start + span)) {
    pen.fillRect(Math.round(x(time)), bottom, 1, 6);
    pen.fillText(clock(time, step < 1 ? 2 : 0), x(time) + 3, bottom + 15);
  }
}

function drawBeats({ pen, bottom, speed, start, span, x }, record) {
  const each = (samples, name, draw) => {
    pen.fillStyle = colour(name);
    const end = firstFrom(samples, (start + span) * record.rate);
    for (let i = firstFrom(samples, start * record.rate); i < end; i++) draw(x(samples[i] / record.rate), i);
  };
  const shade = (left, width, alpha) => {
    pen.globalAlpha = alpha;
    pen.fillRect(left, MARKS_HEIGHT, width, bottom - MARKS_HEIGHT);
    pen.globalAlpha = 1;
  };
  pen.fillStyle = colour("gap");
  for (const [first, end] of record.gaps) {
    const [left, right] = [first, end].map((sample) => x(sample / record.rate));
    if (right > 0 && left < span * speed) shade(left, Math.max(1.5, right - left), 0.5);
  }
  const roomy = speed > 20;
  pen.textAlign = "center";
  each(record.peaks, "peak", (at) => {
    if (!roomy) return pen.fillRect(at, MARKS_HEIGHT - 7, 1, 6);
    pen.fillText("▼", at, MARKS_HEIGHT - 2);
    shade(at - 0.5, 1, 0.3);
  });
  if (roomy) each(record.marks, "ink", (at, i) => pen.fillText(record.symbols[i], at, 25));
  let free = -Infinity;
  each(record.disagreements, "spurious", (at, i) => {
    const [missed, width] = [record.missed.has(record.disagreements[i]), clamp(0.12 * speed, 1.5, 24)];
    const word = missed ? "missed" : "false";
    const reach = pen.measureText(word).width / 2 + 2;
    pen.fillStyle = colour(missed ? "missed" : "spurious");
    shade(at - width / 2, width, 0.22);
    if (at - reach < free) return;
    pen.fillText(word, at, 11);
    free = at + reach;
  });
}

function drawLead(sheet, record, shownParts, lead) {
  const { pen, width, bottom, gain } = sheet;
  const [height, fault] = [laneHeight(record.leads.length), record.faults[lead]];
  const zero = MARKS_HEIGHT + ROOMY_LANE / 2 + lead * height;
  // A swing to the rail must not cross the other leads.
  const [highest, lowest] = fault ? [zero - height / 2, zero + height / 2] : [MARKS_HEIGHT, bottom];
  // A faulty lead has no filtered trace, and must not vanish with the raw ones.
  for (const layer of fault ? ["raw"] : sheet.layers) {
    const pieces = shownParts.map((part) => inView(part[layer][lead], sheet));
    const baseline = median(pieces);
    const y = (millivolts) => zero - (millivolts - baseline) * gain;
    pen.save();
    pen.beginPath();
    pen.rect(0, highest, width, lowest - highest);
    pen.clip();
    pen.fillStyle = pen.strokeStyle = colour(layer === "raw" ? "raw" : "ink");
    for (const piece of pieces) (piece.rate > 4 * sheet.speed ? drawRanges : drawLine)(sheet, piece, y);
    pen.restore();
  }
  const name = record.leads[lead];
  drawTag(pen, fault ? `${name}: ${fault}` : name, 4, zero - 9 * MILLIMETRE, fault ? "missed" : "ink");
}

function inView({ start, rate, values }, view) {
  const first = clamp(Math.floor((view.start - start) * rate), 0, values.length);
  const end = clamp(Math.ceil((view.start + view.span - start) * rate) + 1, first, values.length);
  return { start: start + first / rate, rate, values: values.subarray(first, end) };
}

function median(pieces) {
  const stride = Math.ceil(pieces.reduce((count, { values }) => count + values.length, 0) / MEDIAN_SAMPLES);
  const sample = [];
  for (const { values } of pieces) {
    for (let i = 0; i < values.length; i += stride) if (!Number.isNaN(values[i])) sample.push(values[i]);
  }
  return Float32Array.from(sample).sort()[sample.length >> 1] ?? 0;
}

function drawLine({ pen, x }, { start, rate, values }, y) {
  Object.assign(pen, { lineWidth: 1, lineJoin: "bevel" });
  pen.beginPath();
  values.forEach((value, i) => {
    if (!Number.isNaN(value)) pen[Number.isNaN(values[i - 1]) ? "moveTo" : "lineTo"](x(start + i / rate), y(value));
  });
  pen.stroke();
}

/** Each column of pixels spans its lowest to its highest sample, so that no spike is lost. */
function drawRanges({ pen, x, speed }, { start, rate, values }, y) {
  const [left, perColumn] = [Math.round(x(start)), rate / speed];
  for (let column = 0; column * perColumn < values.length; column++) {
    const last = Math.min(values.length - 1, Math.floor((column + 1) * perColumn));
    let low = Infinity;
    let high = -Infinity;
    for (let i = Math.floor(column * perColumn); i <= last; i++) {
      if (values[i] < low) low = values[i];
      if (values[i] > high) high = values[i];
    }
    if (low <= high) pen.fillRect(left + column, y(high) - 0.5, 1, y(low) - y(high) + 1);
  }
}

function drawCalibration({ pen, width, gain }) {
  const millivolts = [10, 5, 1, 0.5, 0.1].find((size) => size * gain <= ROOMY_LANE / 3) ?? 0.05;
  const text = `${millivolts} mV`;
  drawTag(pen, text, width - 18 - pen.measureText(text).width, MARKS_HEIGHT + 4, "ink");
  pen.fillRect(width - 8, MARKS_HEIGHT + 4, 3, millivolts * gain);
}

function drawTag(pen, text, left, top, name) {
  Object.assign(pen, { fillStyle: "white", textAlign: "left" });
  pen.fillRect(left, top, pen.measureText(text).width + 8, 16);
  pen.fillStyle = colour(name);
  pen.fillText(text, left + 4, top + 12);
}
