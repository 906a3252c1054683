// Plotly reads a subset of HTML in its labels, so every string is escaped on its way in.
function asText(value) {
  if (typeof value === "string") return value.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
  if (Array.isArray(value)) return value.map(asText);
  if (value && typeof value === "object") return Object.fromEntries(Object.entries(value).map(([k, v]) => [k, asText(v)]));
  return value;
}

function draw(element, data, layout) {
  const common = { colorway: COLOURS, height: 430, margin: { t: 50, r: 20 }, font: { family: "system-ui, sans-serif" } };
  for (const axis of ["xaxis", "yaxis"]) layout[axis] = { automargin: true, ...layout[axis] };
  Plotly.react(element, asText(data), { ...common, ...asText(layout) }, { responsive: true, displaylogo: false });
}

for (const source of document.querySelectorAll(".chart-data")) {
  const chart = JSON.parse(source.textContent);
  draw(source.previousElementSibling, chart.data, chart.layout);
}

function explore({ columns, series, order, baseline }) {
  const rows = columns.model.map((_, i) => Object.fromEntries(Object.entries(columns).map(([k, v]) => [k, v[i]])));
  const [model, family, target, metric] = ["model", "family", "target", "metric"].map((id) => document.getElementById(id));
  const column = (some, name) => some.map((row) => row[name]);
  const distinct = (some, name) => [...new Set(column(some, name))];
  const fill = (select, names) => select.replaceChildren(...names.map((name) => new Option(name, name)));
  const own = (some, one) => some.filter((row) => row.corpus === one.corpus && row.model === one.model);
  const shown = () => (model.selectedIndex ? [series[model.selectedIndex - 1]] : series);

  function drawCurve() {
    const here = rows.filter((row) => row.target === target.value);
    const layers = order.filter((layer) => shown().some((one) => column(own(here, one), "layer").includes(layer)));
    const traces = shown().flatMap((one) => {
      const some = own(here, one), x = column(some, "layer"), color = COLOURS[series.indexOf(one) % COLOURS.length];
      const line = { x, y: column(some, metric.value), name: one.label, legendgroup: one.label, mode: "lines+markers", line: { color } };
      const edge = { x, legendgroup: one.label, mode: "lines", line: { width: 0 }, showlegend: false, hoverinfo: "skip" };
      const band = [{ ...edge, y: column(some, "score_low") }, { ...edge, y: column(some, "score_high"), fill: "tonexty", fillcolor: color + "26" }];
      return metric.value === "score" ? [...band, line] : [line];
    });
    const corpora = distinct(shown(), "corpus");
    const baselines = here.filter((row) => row.model.startsWith(baseline) && corpora.includes(row.corpus));
    [...new Set(baselines.map((row) => JSON.stringify([row.corpus, row.model])))].forEach((key, i) => {
      const [corpus, name] = JSON.parse(key), some = own(baselines, { corpus, model: name }), flat = !order.includes(some[0].layer);
      const kept = some.filter((row) => flat || layers.includes(row.layer));
      traces.push({
        x: flat ? layers : column(kept, "layer"),
        y: flat ? layers.map(() => some[0][metric.value]) : column(kept, metric.value),
        name: corpora.length > 1 ? `${name}, ${corpus}` : name,
        mode: "lines",
        line: { color: "#666", width: 1, dash: ["solid", "dash", "dot", "dashdot", "longdash"][i % 5] },
      });
    });
    draw("curve", traces, {
      title: { text: target.value },
      xaxis: { type: "category", categoryorder: "array", categoryarray: layers },
      yaxis: { title: { text: metric.selectedOptions[0].text }, range: metric.value === "score" ? [-0.3, 1.02] : undefined },
      showlegend: true,
    });
  }

  function drawMaps() {
    const maps = document.getElementById("maps");
    for (const old of maps.children) Plotly.purge(old);
    maps.replaceChildren();
    for (const one of shown()) {
      const some = own(rows, one).filter((row) => row.family === family.value);
      if (!some.length) continue;
      const element = maps.appendChild(document.createElement("div"));
      const limits = metric.value === "score" ? { zmin: 0, zmax: 1 } : {};
      const cells = { x: column(some, "layer"), y: column(some, "target"), z: column(some, metric.value) };
      draw(element, [{ type: "heatmap", colorscale: "Viridis", ...cells, ...limits }], {
        title: { text: `${one.label}: ${family.value}` },
        height: 170 + 22 * distinct(some, "target").length,
        xaxis: { type: "category" },
        yaxis: { type: "category", autorange: "reversed" },
      });
    }
  }

  const redraw = () => { drawCurve(); drawMaps(); };
  fill(model, ["all", ...column(series, "label")]);
  fill(family, distinct(rows, "family"));
  family.onchange = () => { fill(target, distinct(rows.filter((row) => row.family === family.value), "target")); redraw(); };
  model.onchange = metric.onchange = redraw;
  target.onchange = drawCurve;
  family.onchange();
}

const explorer = document.getElementById("explorer-data");
if (explorer) explore(JSON.parse(explorer.textContent));
