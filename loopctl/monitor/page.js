// The live page. Text goes in as text; the only HTML is what the server has escaped.

const HEADLINE_EVERY_MS = 1000;
const ANSWER_WITHIN_MS = 10000;
// After each round of drawing, the page rests for a multiple of the time that the round took.
// A fast campaign needs the processor, and a slow one does not.
const FAST_SHOTS_PER_S = 100;
const REST = { slow: 2, fast: 30, leastMs: 500, mostMs: 30000 };

const cards = new Map();
let headline = null;
let wake = () => {};

const byId = (id) => document.getElementById(id);
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

async function ask(path, options) {
  const response = await fetch(path, options);
  const answer = await response.json();
  if (!response.ok) throw Object.assign(new Error(answer.error), { fromServer: true });
  return answer;
}

function showTiles(id, tiles) {
  byId(id).replaceChildren(...tiles.map((tile) => element("div", {},
    element("dt", {}, tile.label),
    element("dd", { className: "value" }, tile.value, element("small", {}, tile.unit)),
    element("dd", { className: "note" }, tile.note),
  )));
}

function showState(state, tone, reason) {
  byId("state").textContent = state;
  byId("reason").textContent = reason;
  byId("banner").dataset.tone = tone;
  document.title = `${state}: ${byId("name").textContent}`;
}

async function updateHeadline() {
  const before = headline;
  try {
    headline = await ask("headline", { signal: AbortSignal.timeout(ANSWER_WITHIN_MS) });
    if (JSON.stringify(headline) === JSON.stringify(before)) return;
    byId("name").textContent = headline.name;
    showState(headline.state, headline.tone, headline.reason);
    showTiles("tiles", headline.tiles);
    showTiles("setting", headline.setting);
    if (headline.state !== before?.state) wake();
  } catch (error) {
    // A page that went on saying "running" would be worse than none.
    headline = null;
    const reason = error.fromServer ? error.message : "loopctl watch does not answer.";
    showState("state unknown", "alarm", `${reason} The campaign may still be firing.`);
  } finally {
    document.body.classList.toggle("lost", headline === null);
  }
}

const visibility = new IntersectionObserver((changes) => {
  for (const change of changes) cards.get(change.target.id).visible = change.isIntersecting;
  if (changes.some((change) => change.isIntersecting)) wake();
});

function newCard(panel) {
  const card = { key: panel.key, picks: {}, version: null, visible: true };
  card.header = element("header", {}, element("h2", {}, panel.title));
  card.body = element("div", {});
  card.node = element("article", { id: panel.key }, card.header, card.body);
  cards.set(panel.key, card);
  visibility.observe(card.node);
  return card;
}

function layOut(panels) {
  const nodes = panels.map((panel) => (cards.get(panel.key) ?? newCard(panel)).node);
  // A row holds a wide panel and a narrow one. One left without a partner takes the whole row.
  const [wide, narrow] = [true, false].map((width) => panels.filter((p) => p.wide === width));
  const alone = [...wide.slice(narrow.length), ...narrow.slice(wide.length)];
  panels.forEach((panel, i) => {
    const className = alone.includes(panel) ? "whole" : panel.wide ? "wide" : "";
    // Plotly follows the window's size, but not its own box's, so the figures are made anew.
    if (nodes[i].className !== className) cards.get(panel.key).kinds = null;
    nodes[i].className = className;
  });
  const shown = [...byId("panels").children];
  if (nodes.length !== shown.length || nodes.some((node, i) => node !== shown[i])) {
    byId("panels").replaceChildren(...nodes);
  }
}

function showMenus(card, menus) {
  // The knobs come in order of influence, which may change. The axes must not jump with it.
  for (const menu of menus) card.picks[menu.name] = menu.value;
  const shape = JSON.stringify(menus.map((m) => [m.name, m.value, [...m.options].sort()]));
  if (shape === card.menus) return;
  card.menus = shape;
  const labels = menus.map((menu) => {
    const options = menu.options.map((text) => new Option(text, text, false, text === menu.value));
    const select = element("select", { name: menu.name }, ...options);
    select.onchange = () => {
      card.picks[menu.name] = select.value;
      card.version = null;
      wake();
    };
    return element("label", {}, menu.name, select);
  });
  card.header.replaceChildren(card.header.firstChild, ...labels);
}

async function showBlocks(card, blocks) {
  const kinds = blocks.map((block) => "figure" in block).join();
  if (kinds !== card.kinds) {
    for (const node of card.body.querySelectorAll(".js-plotly-plot")) Plotly.purge(node);
    card.body.replaceChildren(...blocks.map(() => element("div", {})));
    card.kinds = kinds;
  }
  for (const [i, block] of blocks.entries()) {
    const node = card.body.children[i];
    if (block.figure) {
      // The reader's zoom lasts until they pick something else.
      const layout = { ...block.figure.layout, uirevision: JSON.stringify(card.picks) };
      node.style.height = `${layout.height}px`;
      await Plotly.react(node, block.figure.data, layout, block.config);
    } else if (node.source !== block.html) {
      node.innerHTML = node.source = block.html;
    }
  }
}

async function draw(card, version) {
  const query = () => `panel?${new URLSearchParams({ ...card.picks, key: card.key })}`;
  const asked = query();
  try {
    const [panel] = await Promise.all([ask(asked), plotlyLoaded]);
    if (query() !== asked) return;
    showMenus(card, panel.menus);
    card.version = version;
    await showBlocks(card, panel.blocks);
  } catch (error) {
    const complaint = element("p", {}, `This cannot be drawn now: ${error.message}`);
    await showBlocks(card, [{ html: complaint.outerHTML }]);
    card.version = error.fromServer ? version : null;
  }
}

async function drawForEver() {
  let laidOut = null;
  for (;;) {
    const woken = new Promise((resolve) => { wake = resolve; });
    const startedMs = performance.now();
    const version = headline?.version;
    if (version && !document.hidden) {
      const panels = version === laidOut ? null : await ask("layout").catch(() => null);
      if (panels) {
        layOut(panels);
        laidOut = version;
      }
      for (const node of [...byId("panels").children]) {
        const card = cards.get(node.id);
        if (card.visible && card.version !== laidOut) await draw(card, laidOut);
      }
    }
    const multiple = headline?.shots_per_s > FAST_SHOTS_PER_S ? REST.fast : REST.slow;
    const restMs = multiple * (performance.now() - startedMs);
    await Promise.race([woken, sleep(Math.min(Math.max(restMs, REST.leastMs), REST.mostMs))]);
  }
}

await updateHeadline();
// Only now, so that the state is on the screen before five megabytes of script are read.
const plotlyLoaded = new Promise((resolve, reject) => {
  const onerror = () => reject(new Error("plotly.js did not load. Reload the page."));
  document.head.append(element("script", { src: "plotly.js", onload: resolve, onerror }));
});
document.addEventListener("visibilitychange", () => wake());
drawForEver();
for (;;) {
  await sleep(HEADLINE_EVERY_MS);
  await updateHeadline();
}
