// A blocking script, so that the remembered theme is in place before the first paint.

try {
  document.documentElement.dataset.theme =
    JSON.parse(localStorage.getItem("tickstats.theme")) ?? "system";
} catch {
  document.documentElement.dataset.theme = "system"; // Storage may be switched off.
}
