// The theme and the watchlist, which this browser remembers.

// All of them travel in one address, and proxies limit its length.
export const MAX_WATCHED = 50;

// Storage may be switched off or full. A choice then lasts as long as the page.
function recall(key) {
  try {
    return JSON.parse(localStorage.getItem(`tickstats.${key}`));
  } catch {
    return null;
  }
}

function remember(key, value) {
  try {
    localStorage.setItem(`tickstats.${key}`, JSON.stringify(value));
  } catch {
    // See above.
  }
}

export const watched = new Set(recall("watchlist"));

export function toggleWatched(name) {
  if (!watched.delete(name) && watched.size < MAX_WATCHED) watched.add(name);
  remember("watchlist", [...watched]);
}

/** Keeps tabs from overwriting each other's lists. */
export function onWatchedElsewhere(changed) {
  addEventListener("storage", () => {
    watched.clear();
    for (const name of recall("watchlist") ?? []) watched.add(name);
    changed();
  });
}

export function switchThemeWith(button) {
  const { dataset } = document.documentElement;
  button.addEventListener("click", () => {
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    const shown = dataset.theme === "system" ? system : dataset.theme;
    const wanted = shown === "dark" ? "light" : "dark";
    dataset.theme = wanted === system ? "system" : wanted;
    remember("theme", dataset.theme);
  });
}
