// Draws what stepper.py sends. Every string goes in as text, never as markup.

const STATES = {
  written: "written (bar above)",
  read: "read (bar below)",
  both: "written and read",
  race: "race",
  kept: "kept from before",
  unset: "not written yet",
};
const HINT = "Point at a cell to see who wrote and read it. In a tile, the arrow keys move, and Page Up and Page Down step.";

function make(tag, className, parent, text = "") {
  const element = document.createElement(tag);
  element.className = className;
  element.textContent = text;
  parent.append(element);
  return element;
}

const clamp = (value, last) => Math.min(Math.max(value, 0), last);

function render({ model, el }) {
  const root = make("div", "warplab warplab-stepper tex2jax_ignore mathjax_ignore", el);
  root.classList.add(model.get("_shown").name);
  root.dataset.lmSuppressShortcuts = "true"; // or JupyterLab takes the arrow keys
  const title = make("b", "", root);
  const controls = make("div", "controls", root);
  const span = make("div", "span", root);
  const tiles = make("div", "tiles", root);
  const legend = make("div", "legend", root);
  const story = make("div", "story", root);
  const notes = make("div", "", root);
  const caption = make("div", "caption", root);
  story.setAttribute("aria-live", "polite");
  for (const [state, meaning] of Object.entries(STATES)) {
    const entry = make("span", "", legend);
    make("span", `cell ${state}`, entry);
    entry.append(meaning);
  }

  const shown = () => model.get("_shown");
  const wanted = () => model.get("_wanted");
  let chosen = null; // a tile and a cell, which stay chosen from step to step

  function ask(block, step) {
    model.set("_wanted", [block, clamp(step, shown().frame.steps - 1)]);
    model.save_changes();
  }
  const move = (steps) => ask(wanted()[0], clamp(wanted()[1], shown().frame.steps - 1) + steps);

  const grid = shown().grid;
  const strides = [1, grid[0], grid[0] * grid[1]];
  const axes = grid.slice(0, grid[2] > 1 ? 3 : grid[1] > 1 ? 2 : 1).map((size, axis) => {
    const input = make("input", "", make("label", "", controls, `${axis ? "" : "Block "}${"xyz"[axis]} `));
    Object.assign(input, { type: "number", min: 0, max: size - 1 });
    input.setAttribute("aria-label", `Block ${"xyz"[axis]}`);
    input.onchange = () => {
      input.value = clamp(Math.trunc(input.valueAsNumber) || 0, size - 1);
      ask(axes.reduce((sum, other, at) => sum + other.valueAsNumber * strides[at], 0), wanted()[1]);
    };
    input.onkeydown = (event) => event.key === "Enter" && input.onchange(); // JupyterLab cancels what Enter would do
    return input;
  });
  make("button", "", controls, "◀ Back").onclick = () => move(-1);
  const slider = make("input", "", controls);
  Object.assign(slider, { type: "range", min: 0, oninput: () => ask(wanted()[0], slider.valueAsNumber) });
  slider.setAttribute("aria-label", "Step");
  make("button", "", controls, "Next ▶").onclick = () => move(1);
  const nextRace = make("button", "", controls, "Next race");
  nextRace.onclick = () => {
    const { race_steps, step } = shown().frame;
    ask(wanted()[0], race_steps.find((other) => other > step) ?? race_steps[0]);
  };

  function choose(place) {
    const cell = place && shown().frame.tiles[place[0]]?.cells[place[1]];
    chosen = cell ? place : null;
    tiles.querySelector(".chosen")?.classList.remove("chosen");
    story.replaceChildren();
    if (!cell) return void make("div", "caption", story, HINT);
    tiles.children[place[0]].querySelectorAll(".cell")[place[1]].classList.add("chosen");
    make("code", "", story, cell.value ? `${cell.name} = ${cell.value}` : cell.name);
    for (const line of cell.story) make("div", line.startsWith("Race") ? "alarm" : "", story, line);
  }

  function onKey(event, number, { columns, cells }) {
    const by = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
    const steps = { PageUp: -1, PageDown: 1 }[event.key];
    if (!by && !steps) return;
    event.preventDefault();
    event.stopPropagation();
    const at = chosen?.[0] === number ? chosen[1] : 0;
    if (steps) move(steps);
    else choose([number, cells[at + by] ? at + by : at]);
  }

  function drawTile(tile, number) {
    const box = make("div", "tile", tiles);
    make("b", "", box, tile.title);
    const cells = make("div", tile.columns > 33 ? "cells small" : "cells", box);
    cells.style.gridTemplateColumns = `auto repeat(${tile.columns}, var(--width))`;
    cells.tabIndex = 0;
    cells.setAttribute("role", "application");
    cells.setAttribute("aria-label", tile.title);
    cells.onkeydown = (event) => onKey(event, number, tile);
    cells.onfocus = () => chosen?.[0] === number || choose([number, 0]);
    make("span", "", cells);
    for (let column = 0; column < tile.columns; column++) {
      make("span", "tick", cells, tile.columns > 33 && column % 4 ? "" : column);
    }
    tile.cells.forEach((cell, at) => {
      if (at % tile.columns === 0) make("span", "tick row", cells, tile.flat ? at : at / tile.columns);
      const element = make("span", `cell ${cell.state}`, cells, tile.columns > 33 ? "" : cell.brief);
      element.style.animationDelay = `${0.5 * cell.order}s`;
      element.onmouseenter = () => choose([number, at]);
    });
  }

  function draw() {
    const { frame, block } = shown();
    const grids = () => [...tiles.querySelectorAll(".cells")];
    const focused = grids().indexOf(el.getRootNode().activeElement);
    title.textContent = shown().title;
    caption.textContent = shown().caption;
    axes.forEach((input, axis) => (input.value = Math.floor(block / strides[axis]) % grid[axis]));
    slider.max = frame.steps - 1;
    slider.value = clamp(wanted()[1], frame.steps - 1);
    nextRace.hidden = !frame.race_steps.length;
    span.textContent = `Step ${frame.step + 1} of ${frame.steps}, ${frame.span}. `;
    if (frame.races) make("span", "alarm", span, `A race on ${frame.races} element${frame.races > 1 ? "s" : ""}.`);
    notes.replaceChildren();
    for (const note of shown().notes) make("div", "", notes, note.replaceAll("`", ""));
    tiles.replaceChildren();
    frame.tiles.forEach(drawTile);
    const racing = frame.tiles.map((tile, number) => [number, tile.cells.findIndex((cell) => cell.state === "race")]);
    choose(chosen ?? racing.find(([, at]) => at >= 0));
    grids()[focused]?.focus({ preventScroll: true });
  }

  // With no kernel the buttons would do nothing, so the still takes over.
  const status = model.widget_manager?.kernel?.statusChanged;
  const onStatus = (_, now) => /restarting|dead/.test(now) && root.remove();
  status?.connect(onStatus);
  model.on("change:_shown", draw);
  draw();
  return () => {
    status?.disconnect(onStatus);
    model.off("change:_shown", draw);
  };
}

export default { render };
