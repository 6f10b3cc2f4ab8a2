// Points the examples of /docs at this service, and shows its answers to those that only read.

const TIMEOUT_MS = 8_000;
const MAX_ITEMS = 2;
const MAX_LINES = 80;

const all = (selector) => document.querySelectorAll(selector);
const ask = (url) => fetch(url, { cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MS) });

/** The busiest name that a path can carry, fit to stand in an address within single quotes. */
async function exampleName() {
  const response = await ask("instruments?sort=-count&limit=3&allow_stale=true");
  const { instruments = [] } = await response.json();
  const name = instruments.map((row) => row.instrument).find((text) => !/^\.\.?$/.test(text));
  return name && encodeURIComponent(name).replaceAll("'", "%27");
}

function indented(json) {
  const shortened = (_, value) =>
    Array.isArray(value) && value.length > MAX_ITEMS
      ? [...value.slice(0, MAX_ITEMS), `… ${value.length - MAX_ITEMS} more`]
      : value;
  return JSON.stringify(JSON.parse(json), shortened, 2);
}

async function firstLine(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let text = "";
  while (!text.includes("\n")) text += (await reader.read()).value ?? "\n";
  await reader.cancel();
  return text.split("\n")[0];
}

async function answerTo(url) {
  const response = await ask(url);
  const type = response.headers.get("Content-Type") ?? "";
  const text = await (type.includes("event-stream") ? firstLine(response) : response.text());
  const lines = (type.includes("json") ? indented(text) : text).split("\n");
  const shown = lines.length > MAX_LINES ? [...lines.slice(0, MAX_LINES), "…"] : lines;
  return [`${response.status} ${type}`, ...shown].join("\n");
}

const base = new URL(".", location.origin + location.pathname);
for (const place of all(".base")) place.textContent = base;
const name = await exampleName().catch(() => null);
if (name) for (const place of all(".name")) place.textContent = name;
for (const answer of all(".answer[data-live]")) {
  const url = answer.previousElementSibling.querySelector(".url").textContent;
  answer.textContent = await answerTo(url).catch(() => "The service does not answer.");
}
