// The table of records: search, sorting and choosing one.

const ROWS_AT_ONCE = 200;
const rows = JSON.parse(byId("rows").textContent).map((row, number) => ({ ...row, number }));
const numeric = (title, key, text = figure) =>
  ({ title, kind: "number", value: (row) => row[key], cell: (row) => [row[key] === null ? "" : text(row[key])] });

// A column sorts by `value`, and is left out if no row has one.
const COLUMNS = [
  { title: "Record", value: (row) => row.number, cell: (row) => [element("button", row.record)] },
  { title: "Faults", kind: "faults", value: (row) => -(row.left_out ? 2 : Math.sign(row.notes.length)), cell: remarkElements },
  { title: "Label", value: (row) => row.label || null, cell: (row) => [row.label] },
  numeric("Rate (Hz)", "rate"),
  {
    title: "Leads",
    value: (row) => row.leads.length || null,
    cell: (row) => [row.leads.length > 3 ? `${row.leads.length} leads` : row.leads.join(", ")],
  },
  numeric("Length", "seconds", (seconds) => clock(seconds, seconds < 60 ? 1 : 0)),
  numeric("Beats", "beats"),
  numeric("Heart rate", "heart_rate", (rate) => rate.toFixed(0)),
  numeric("Missed", "missed"),
  numeric("False", "spurious"),
].filter((column) => rows.some((row) => column.value(row) !== null));

const order = { column: COLUMNS[0], sign: 1 };

function compareRows(one, other) {
  const [a, b] = [one, other].map(order.column.value);
  if (a === null || b === null) return (a === null) - (b === null);
  return order.sign * ((a > b) - (a < b));
}

function matchingRows() {
  const sought = byId("search").value.toLowerCase();
  const words = (row) => [row.record, row.label, ...remarksOf(row).map(({ text }) => text)].join("\n").toLowerCase();
  return rows.filter((row) => (row.notes.length || !byId("faulty").checked) && words(row).includes(sought));
}

function lineFor(row) {
  const line = element("tr");
  for (const { kind, cell } of COLUMNS) line.appendChild(element("td", "", kind)).append(...cell(row));
  line.setAttribute("aria-current", row === chosen);
  line.onclick = () => {
    for (const other of line.parentNode.children) other.setAttribute("aria-current", other === line);
    openRecord(row);
  };
  return line;
}

function fillTable(limit = ROWS_AT_ONCE) {
  const matching = matchingRows().sort(compareRows);
  document.querySelector("tbody").replaceChildren(...matching.slice(0, limit).map(lineFor));
  Object.assign(byId("more"), { hidden: matching.length <= limit, textContent: `Show ${figure(matching.length - limit)} more` });
  document.querySelectorAll("th").forEach((heading, place) => {
    const direction = order.sign > 0 ? "ascending" : "descending";
    heading.setAttribute("aria-sort", COLUMNS[place] === order.column ? direction : "none");
  });
}

function headingFor(column) {
  const heading = element("th", "", column.kind);
  heading.appendChild(element("button", column.title)).onclick = () => {
    Object.assign(order, { column, sign: order.column === column ? -order.sign : 1 });
    fillTable();
    byId("records").scrollTop = 0;
  };
  return heading;
}

function startTable() {
  const count = (test) => figure(rows.filter(test).length);
  byId("summary").textContent =
    `${figure(rows.length)} record${rows.length > 1 ? "s" : ""}: ${count((row) => row.left_out)} would be left out, ` +
    `${count((row) => !row.left_out && row.notes.length)} kept with notes`;
  document.querySelector("thead tr").append(...COLUMNS.map(headingFor));
  byId("search").oninput = byId("faulty").onchange = () => fillTable();
  byId("more").onclick = () => fillTable(Infinity);
  addEventListener("hashchange", followAddress);
  followAddress();
}

function followAddress() {
  const place = new URLSearchParams(location.hash.slice(1));
  const name = place.get("record");
  const marked = rows.find((row) => row.record === name);
  if (marked) openRecord(marked, Number(place.get("start")) || 0, Number(place.get("span")) || 0);
  else if (name === null) openRecord(rows.find((row) => row.rate) ?? rows[0]);
  else openRecord({ record: name, notes: [[name, false, "This page has no record of that name", ""]] });
  fillTable(Math.max(ROWS_AT_ONCE, document.querySelector("tbody").children.length));
}
