// The menus of a probing study's page: one target's curve, and its family's heat maps.
function explore({ columns, series, targets, relative, baseline, baselineNames }) {
  const rows = columns.model.map((_, i) => Object.fromEntries(Object.entries(columns).map(([k, v]) => [k, v[i]])));
  const [model, family, target, metric] = ["model", "family", "target", "metric"].map((id) => document.getElementById(id));
  const column = (some, name) => some.map((row) => row[name]);
  const distinct = (some, name) => [...new Set(column(some, name))];
  const fill = (select, names, text = String) => select.replaceChildren(...names.map((name) => new Option(text(name), name)));
  const own = (some, one) => some.filter((row) => row.corpus === one.corpus && row.model === one.model);
  const shown = () => (model.selectedIndex ? [series[model.selectedIndex - 1]] : series);
  const measure = (names) => ({
    score: `held-out ${[...new Set(names.map((name) => targets[name].metric))].join(" or ")}`,
    mse: "held-out loss",
    gain_over_duration: "gain over duration",
  })[metric.value];
  const whyEmpty = { mse: "classes have no squared error", gain_over_duration: "the duration baseline does not apply here" };

  // Different models stand at their relative depth, and their blocks are not joined to the layers before or after.
  function stretches(some, one, byDepth) {
    const zone = (row) => (byDepth ? Math.sign(Math.floor(one.places[row.layer] / 1.001)) : 0);
    return [-1, 0, 1].map((wanted) => some.filter((row) => zone(row) === wanted)).filter((part) => part.length);
  }

  function drawCurve() {
    const about = targets[target.value], here = rows.filter((row) => row.target === target.value);
    const byDepth = Boolean(relative) && shown().length > 1, layers = distinct(shown().flatMap((one) => own(here, one)), "layer");
    const lines = (some, one, trace) => stretches(some, one, byDepth).map((part, number) => ({
      x: part.map((row) => (byDepth ? one.places[row.layer] : row.layer)),
      y: column(part, metric.value),
      text: column(part, "layer"),
      legendgroup: trace.name,
      showlegend: !number,
      ...trace,
      ...(metric.value === "score" && trace.mode !== "lines" && {
        error_y: { array: part.map((row) => row.score_high - row.score), arrayminus: part.map((row) => row.score - row.score_low) },
      }),
    }));
    const traces = shown().flatMap((one) => {
      const color = COLOURS[series.indexOf(one) % COLOURS.length];
      const controls = ["untrained", "shuffled"].flatMap((control, i) => {
        const some = own(here, { ...one, model: `${baseline}${control}:${one.model}` });
        return lines(some, one, { name: `${one.label}, ${control}`, mode: "lines", line: { color, width: 1, dash: ["dash", "dot"][i] } });
      });
      return [...lines(own(here, one), one, { name: one.label, mode: "lines+markers", line: { color } }), ...controls];
    });
    const corpora = distinct(shown(), "corpus"), ends = byDepth ? relative.limits : layers;
    here.filter((row) => baselineNames[row.model] && corpora.includes(row.corpus) && row[metric.value] !== null).forEach((row, i) => {
      traces.push({
        x: ends,
        y: ends.map(() => row[metric.value]),
        name: baselineNames[row.model] + (corpora.length > 1 ? `, ${row.corpus}` : ""),
        meta: "level",
        mode: ends.length > 1 ? "lines" : "markers",
        line: { color: "#666", width: 1, dash: ["dash", "dot", "dashdot", "solid", "longdash"][i % 5] },
      });
    });
    // The axis takes in every score. An interval that reaches far beyond them may run off it.
    const values = traces.flatMap((trace) => trace.y).filter((value) => value !== null);
    const range = metric.value === "score" ? [Math.min(0, ...values) - 0.08, 1.03] : undefined;
    const xaxis = byDepth ? relative.axis : { title: { text: "layer" }, type: "category", categoryorder: "array", categoryarray: layers };
    document.getElementById("definition").textContent = `${about.name}: ${about.definition}`;
    draw(document.getElementById("curve"), {
      title: about.name + (byDepth && relative.key ? ` (${relative.key})` : ""),
      figure: about.figure,
      data: traces,
      layout: { xaxis, yaxis: { title: { text: measure([target.value]) }, range }, showlegend: true },
      why_empty: about.why_unscored || whyEmpty[metric.value],
    });
  }

  function drawMaps() {
    const maps = document.getElementById("maps");
    for (const old of maps.querySelectorAll(".js-plotly-plot")) Plotly.purge(old);
    maps.replaceChildren();
    for (const one of shown()) {
      const some = own(rows, one).filter((row) => row.family === family.value), names = distinct(some, "target"), layers = distinct(some, "layer");
      if (names.length < 2) continue;
      const z = names.map(() => layers.map(() => null)), lines = new Map(names.map((name, i) => [name, z[i]]));
      for (const row of some) lines.get(row.target)[layers.indexOf(row.layer)] = row[metric.value];
      const limits = metric.value === "score" ? { zmin: 0, zmax: 1 } : {};
      draw(add(maps, "figure"), {
        title: `${one.label}, ${family.value} targets: ${measure(names)}`,
        figure: one.figures[names[0]],
        data: [{ type: "heatmap", x: layers, y: names.map((name) => targets[name].name), z, ...limits }],
        layout: { height: 170 + 20 * names.length, xaxis: { type: "category" }, yaxis: { type: "category", autorange: "reversed", dtick: 1 } },
        why_empty: whyEmpty[metric.value] ?? "none of these targets could be scored",
      });
    }
  }

  const redraw = () => { drawCurve(); drawMaps(); };
  fill(model, ["all", ...column(series, "label")]);
  fill(family, distinct(rows, "family"));
  family.onchange = () => {
    fill(target, distinct(rows.filter((row) => row.family === family.value), "target"), (name) => targets[name].name);
    redraw();
  };
  model.onchange = metric.onchange = redraw;
  target.onchange = drawCurve;
  family.onchange();
}

const explorer = document.getElementById("explorer-data");
if (explorer) explore(JSON.parse(explorer.textContent));
