// Plotly reads a subset of HTML in its labels, so every string is escaped on its way in.
function asText(value) {
  if (typeof value === "string") return value.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
  if (Array.isArray(value)) return value.map(asText);
  if (value && typeof value === "object") return Object.fromEntries(Object.entries(value).map(([k, v]) => [k, asText(v)]));
  return value;
}

function add(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

// A chart's numbers as rows, for the keyboard and for screen readers.
function valueRows({ data, layout }) {
  const rows = [["series", layout.xaxis?.title?.text ?? "", layout.yaxis?.title?.text || "value"]];
  for (const trace of data) {
    if (trace.z) return [["", ...trace.x], ...trace.z.map((row, i) => [trace.y[i], ...row])];
    if (trace.hoverinfo === "skip") continue;
    const values = trace.y ?? trace.r, places = trace.text ?? trace.x ?? trace.theta;
    if (trace.meta === "level") rows.push([trace.name, "", values[0]]);
    else rows.push(...values.map((value, i) => [trace.name ?? "", places[i], value]));
  }
  return rows;
}

function addValues(figure, chart) {
  const details = add(figure, "details", { className: "values" });
  add(details, "summary", { textContent: "Values in this chart" });
  details.addEventListener("toggle", () => {
    const table = add(add(details, "div", { className: "scroll", tabIndex: 0 }), "table");
    valueRows(chart).forEach((cells, number) => {
      const row = add(table, "tr");
      for (const cell of cells) add(row, number ? "td" : "th", { textContent: typeof cell === "number" ? +cell.toPrecision(4) : cell });
    });
  }, { once: true });
}

function draw(figure, chart) {
  for (const old of figure.querySelectorAll(".js-plotly-plot")) Plotly.purge(old);
  figure.replaceChildren();
  add(figure, "figcaption", { textContent: chart.title });
  if (!chart.data.some((trace) => (trace.z ?? trace.y ?? trace.r).flat().some((value) => value !== null))) {
    add(figure, "p", { className: "empty", textContent: `There is nothing to draw: ${chart.why_empty}.` });
    return;
  }
  const narrow = figure.clientWidth < 600, layout = { ...chart.layout };
  const entries = chart.data.filter((trace) => trace.name && !trace.z && trace.showlegend !== false).length;
  for (const axis of ["xaxis", "yaxis"]) layout[axis] = { automargin: true, ...layout[axis] };
  // On a phone the legend and the colour bar go below and above, so that the data keep the whole width.
  const legend = narrow ? { yref: "container", y: 0, yanchor: "bottom", x: 0 } : {};
  const colorbar = narrow ? { orientation: "h", thickness: 10, y: 1, yanchor: "bottom" } : { thickness: 14 };
  const data = chart.data.map((trace) => {
    if (trace.z) return { colorscale: "Viridis", colorbar, ...trace };
    return trace.error_y ? { ...trace, error_y: { thickness: 1, width: 0, ...trace.error_y } } : trace;
  });
  const below = narrow && layout.showlegend !== false ? 20 * entries : 0;
  const common = { colorway: COLOURS, legend, dragmode: narrow ? false : "zoom", font: { family: "system-ui, sans-serif" } };
  const size = { height: (layout.height ?? 400) + below, margin: { t: 30, r: layout.polar ? 70 : 15, l: layout.polar ? 70 : 50, b: 50 + below } };
  const area = add(figure, "div", { role: "img", ariaLabel: chart.title });
  const config = { responsive: true, displaylogo: false, showSendToCloud: false, displayModeBar: narrow ? false : "hover" };
  Plotly.newPlot(area, asText(data), { ...common, ...asText(layout), ...size }, config);
  if (FIGURES[chart.figure]) {
    const files = add(figure, "p", { className: "files", textContent: "Figure: " });
    add(files, "a", { href: `figures/${FIGURES[chart.figure]}.pdf`, textContent: "PDF" });
    files.append(" · ");
    add(files, "a", { href: `figures/${FIGURES[chart.figure]}_1col.pdf`, textContent: "PDF, one column" });
  }
  addValues(figure, chart);
}

for (const section of document.querySelectorAll("section")) {
  const sources = [...section.querySelectorAll(".chart-data")].map((source) => [source.parentElement, JSON.parse(source.textContent)]);
  const choice = section.querySelector(".choice");
  const show = () => sources.forEach(([figure, chart], number) => {
    figure.hidden = Boolean(choice) && number !== choice.selectedIndex;
    if (!figure.hidden) draw(figure, chart);
  });
  choice?.addEventListener("change", show);
  show();
}

const sizes = new ResizeObserver((entries) => entries.forEach(({ target }) => {
  const hint = target.nextElementSibling?.querySelector(".wide");
  if (hint) hint.hidden = target.scrollWidth <= target.clientWidth;
}));
for (const table of document.querySelectorAll(".scroll")) sizes.observe(table);

for (const source of document.querySelectorAll("audio source:last-child")) {
  source.addEventListener("error", () => source.parentElement.replaceWith(" (its audio is not at hand)"));
}
