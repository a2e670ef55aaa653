// The strip above the paper: heart rate over the whole record, its gaps and disagreements, and where the view is.

const FASTEST_SHOWN = 220;
let backdrop = null;

function drawOverview(canvas, record, view) {
  const [pen, width, height] = [penFor(canvas), canvas.clientWidth, canvas.clientHeight];
  // A day has 100,000 beats, too many to draw in every frame.
  if (backdrop?.record !== record || backdrop.image.width !== canvas.width) {
    drawRhythm(pen, record, width, height);
    backdrop = { record, image: pen.getImageData(0, 0, canvas.width, canvas.height) };
  }
  pen.putImageData(backdrop.image, 0, 0);
  const scale = width / record.seconds;
  const frame = [view.start * scale + 0.5, 0.5, clamp(view.span * scale, 3, width - 1), height - 1];
  Object.assign(pen, { fillStyle: "#3f8fd222", strokeStyle: colour("raw") });
  pen.fillRect(...frame);
  pen.strokeRect(...frame);
}

function drawRhythm(pen, { peaks, rate, seconds, gaps, missed, spurious }, width, height) {
  const x = (sample) => (sample / rate / seconds) * width;
  const dot = peaks.length > width / 4 ? 1.5 : 3;
  pen.fillStyle = colour("gap");
  for (const [first, end] of gaps) pen.fillRect(x(first), 0, Math.max(2, x(end - first)), height);
  pen.fillStyle = colour("peak");
  for (let i = 1; i < peaks.length; i++) {
    const share = Math.min(1, (60 * rate) / (peaks[i] - peaks[i - 1]) / FASTEST_SHOWN);
    pen.fillRect(x(peaks[i]) - dot / 2, (1 - share) * (height - dot), dot, dot);
  }
  for (const [kind, samples] of Object.entries({ spurious, missed })) {
    pen.fillStyle = colour(kind);
    for (const sample of samples) pen.fillRect(x(sample) - 1, height - 7, 2, 7);
  }
  Object.assign(pen, { fillStyle: colour("muted"), textAlign: "right" });
  pen.fillText(`Heart rate, 0 to ${FASTEST_SHOWN}`, width - 6, 13);
}
