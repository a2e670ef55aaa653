// The chosen record, the stretch of it that is in view, and the controls.

const [STANDARD_SPEED, STANDARD_GAIN] = [25 * MILLIMETRE, 10 * MILLIMETRE];
const SHORTEST_SPAN = 0.2;
const [paper, overview] = [byId("paper"), byId("overview")];
const view = { start: 0, span: 10, gain: STANDARD_GAIN };
let chosen = null;
let record = null;
let lastVisited = -1;
let frame = 0;
let bookmarking = 0;

const standardSpan = () => paper.clientWidth / STANDARD_SPEED;

async function openRecord(row, start = 0, span = 0) {
  [chosen, record, lastVisited] = [row, null, -1];
  byId("viewer").hidden = false;
  byId("name").textContent = row.record;
  const clean = document.querySelector(".problem") ? "No faults in the signal, but no run could start" : "No faults found";
  byId("verdict").replaceChildren(...(row.notes.length ? remarkElements(row) : [clean]));
  // The last record's trace must not stay under this one's name, even while that loads.
  [paper, overview].forEach(penFor);
  bookmark(start, span);
  const part = row.rate && (await loadPart(row.number, 0).catch((error) => showFailure(row, error)));
  if (chosen !== row) return;
  byId("drawing").hidden = !part;
  if (!part) return;
  const disagreements = [...part.whole.missed, ...part.whole.spurious].sort((a, b) => a - b);
  record = { ...row, ...part.whole, missed: new Set(part.whole.missed), disagreements };
  paper.style.height = `${paperHeight(row.leads.length)}px`;
  byId("disagreements").hidden = byId("legend").hidden = row.missed === null;
  byId("gaps").hidden = !record.gaps.length;
  byId("disagreement").textContent = `${figure(disagreements.length)} in all`;
  for (const button of byId("disagreements").querySelectorAll("button")) button.disabled = !disagreements.length;
  show(start, span || standardSpan());
}

function showFailure(row, error) {
  if (row === chosen) byId("verdict").replaceChildren(element("span", error.message, "left-out"));
}

/** No more than a part is in view, so that a day of signal is never in memory at once. */
const allowedSpan = (span) =>
  clamp(span, SHORTEST_SPAN, Math.min(record.partSeconds, Math.max(record.seconds, standardSpan())));

function show(start = view.start, span = view.span) {
  if (!record) return;
  view.span = allowedSpan(span);
  view.start = clamp(start, 0, record.seconds - view.span);
  frame ||= requestAnimationFrame(draw);
  clearTimeout(bookmarking);
  bookmarking = setTimeout(bookmark, 300);
}

async function draw() {
  frame = 0;
  if (!record || !paper.clientWidth) return;
  const [row, drawn, asked] = [chosen, record, { ...view }];
  const end = Math.min(view.start + view.span, record.seconds - 1 / record.rate);
  const wanted = new Set([view.start, end].map((time) => Math.floor(time / record.partSeconds)));
  drawOverview(overview, record, view);
  const loading = [...wanted].map((part) => loadPart(drawn.number, part));
  const shownParts = await Promise.all(loading).catch((error) => showFailure(row, error));
  if (drawn !== record || asked.start !== view.start || asked.span !== view.span) return;
  const layers = ["raw", "filtered"].filter((layer) => byId(layer).checked);
  const square = drawPaper(paper, record, shownParts ?? [], { ...view, layers });
  byId("position").textContent = `${clock(view.start, 2)} to ${clock(view.start + view.span, 2)}`;
  byId("scale").textContent = `Large square: ${square.seconds} s by ${square.millivolts} mV`;
}

/** In the address, so that reloading after a change of options shows the same place. */
function bookmark(start = view.start, span = view.span) {
  clearTimeout(bookmarking);
  const place = { record: chosen.record, start: start.toFixed(2), span: span.toFixed(2) };
  history.replaceState(null, "", `#${new URLSearchParams(place)}`);
}

const scrollView = (share) => show(view.start + share * view.span);

function zoomView(factor, share = 0.5) {
  if (!record) return;
  const span = allowedSpan(view.span * factor);
  show(view.start + share * (view.span - span), span);
}

function setGain(gain) {
  view.gain = clamp(gain, STANDARD_GAIN / 16, STANDARD_GAIN * 16);
  show();
}

/** Onwards from the last one visited while that is in view, else from the view's edge; round the ends. */
function visitDisagreement(step) {
  const { disagreements: samples, rate } = record;
  if (!samples.length) return;
  const [first, end] = [view.start, view.start + view.span].map((time) => firstFrom(samples, time * rate));
  const nearest = step > 0 ? first : end - 1;
  const next = first <= lastVisited && lastVisited < end ? lastVisited + step : nearest;
  lastVisited = (next + samples.length) % samples.length;
  const kind = record.missed.has(samples[lastVisited]) ? "missed" : "false";
  const time = samples[lastVisited] / rate;
  byId("disagreement").textContent = `${lastVisited + 1} of ${samples.length}: ${kind} at ${clock(time, 2)}`;
  const span = Math.min(view.span, standardSpan());
  show(time - span / 2, span);
}

const KEYS = {
  ArrowLeft: () => scrollView(-0.25),
  ArrowRight: () => scrollView(0.25),
  Home: () => show(0),
  End: () => show(Infinity),
  "+": () => zoomView(0.5),
  "=": () => zoomView(0.5),
  "-": () => zoomView(2),
  "]": () => setGain(view.gain * 2),
  "[": () => setGain(view.gain / 2),
  0: () => {
    zoomView(standardSpan() / view.span);
    setGain(STANDARD_GAIN);
  },
  n: () => visitDisagreement(1),
  p: () => visitDisagreement(-1),
};

addEventListener("keydown", (event) => {
  const shortcut = (event.ctrlKey || event.metaKey || event.altKey) && !event.getModifierState("AltGraph");
  if (!record || !KEYS[event.key] || shortcut || event.target === byId("search")) return;
  event.preventDefault();
  KEYS[event.key]();
});
for (const button of document.querySelectorAll("[data-key]")) button.onclick = () => record && KEYS[button.dataset.key]();
byId("raw").onchange = byId("filtered").onchange = window.onresize = () => show();
overview.onpointerdown = overview.onpointermove = (event) => {
  if (!record || !event.buttons) return;
  overview.setPointerCapture(event.pointerId);
  show((event.offsetX / overview.clientWidth) * record.seconds - view.span / 2);
};
watchGestures(paper, scrollView, zoomView);
