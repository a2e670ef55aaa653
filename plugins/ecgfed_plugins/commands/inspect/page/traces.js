// Loads the parts that traces.py wrote, when they are needed.

const GAP = -32768;
const PARTS_KEPT = 6;
const WAY_OUT = "If inspect has run again, reload the page. Otherwise put the traces folder back beside it.";
const parts = new Map();
const waiting = new Map();
const inline = new Map();

/** Called by each part's script. The one that nobody asked for came with the page. */
function receivePart(key, packed) {
  const [stamp, own] = key.split("/");
  if (stamp !== STAMP) return;
  if (waiting.has(own)) waiting.get(own)(packed);
  else inline.set(own, packed);
}

function loadPart(record, number) {
  const key = `${record}-${number}`;
  const part = parts.get(key) ?? fetchPart(key).then(unpackPart);
  parts.delete(key);
  parts.set(key, part);
  if (parts.size > PARTS_KEPT) parts.delete(parts.keys().next().value);
  return part;
}

async function fetchPart(key) {
  if (inline.has(key)) return inline.get(key);
  const script = Object.assign(element("script"), { src: `traces/${key}.js` });
  return new Promise((resolve, reject) => {
    waiting.set(key, resolve);
    script.onload = script.onerror = () => {
      script.remove();
      waiting.delete(key);
      reject(new Error(`traces/${key}.js is missing, or is not this page's. ${WAY_OUT}`));
    };
    document.head.append(script);
  });
}

async function unpackPart({ whole, raw, filtered }) {
  const unpackAll = (traces) => Promise.all(traces.map((trace) => trace && unpackTrace(trace)));
  return { whole, raw: await unpackAll(raw), filtered: await unpackAll(filtered) };
}

async function unpackTrace({ start, rate, middle, unit, steps }) {
  const text = atob(steps);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  const inflated = new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"));
  const levels = new Int16Array(await new Response(inflated).arrayBuffer());
  const values = new Float32Array(levels.length);
  for (let i = 0; i < levels.length; i++) {
    if (i) levels[i] += levels[i - 1];
    values[i] = levels[i] === GAP ? NaN : middle + unit * levels[i];
  }
  return { start, rate, values };
}
