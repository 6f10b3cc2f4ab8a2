// What an empty service shows: commands that publish a first tick to this very service.

import { byId, html } from "./dom.js";

const TICK = `'{"instrument": "IBM.N", "price": 214.7, "size": 100, "timestamp": '$(date +%s)'}'`;

const shellWord = (text) =>
  /^[\w.:/-]+$/.test(text) ? text : `'${text.replaceAll("'", `'\\''`)}'`;

function* recipes({ writes, topics, own_format, embedded_broker }) {
  const topic = shellWord(topics[0]);
  const brokers = embedded_broker ?? '"$BROKERS"';
  const where = embedded_broker
    ? "on the service's machine"
    : "with $BROKERS set to your broker's address";
  if (!own_format) {
    // A tick in our format would be junk in someone else's topic.
    const commands = topics.map((name) => `kcat -C -e -o -5 -b ${brokers} -t ${shellWord(name)}`);
    yield [`See the feed's latest messages, ${where}`, commands.join("\n")];
    return;
  }
  if (writes !== "off") {
    const lines = [
      `curl -i ${shellWord(new URL("ticks", location).href)}`,
      "-H 'Content-Type: application/json'",
      ...(writes === "token" ? ['-H "Authorization: Bearer $TICKSTATS_TOKEN"'] : []),
      `-d ${TICK}`,
    ];
    yield ["Over HTTP", lines.join(" \\\n  ")];
  }
  yield [`Straight to Kafka, ${where}`, `echo ${TICK} |\n  kcat -P -b ${brokers} -t ${topic}`];
  yield ["Or a whole simulated market", `tickstats simulate --brokers ${brokers} --topic ${topic}`];
}

function card([title, command]) {
  const heading = html("h3", {}, title);
  const copy = html("button", { type: "button" }, "Copy");
  // Browsers offer the clipboard on HTTPS and localhost only.
  copy.hidden = !navigator.clipboard;
  copy.addEventListener("click", async () => {
    const written = navigator.clipboard.writeText(command);
    copy.textContent = await written.then(() => "Copied", () => "Not allowed");
  });
  copy.addEventListener("blur", () => (copy.textContent = "Copy"));
  return html("div", { class: "recipe" }, heading, copy, html("pre", {}, command));
}

let shown = "";

export function showRecipes(readiness) {
  const wanted = [...recipes(readiness)];
  if (String(wanted) === shown) return;
  shown = String(wanted);
  byId("recipes").replaceChildren(...wanted.map(card));
}
