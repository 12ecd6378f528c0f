/** The page follows the system's light or dark setting until the person chooses. */

const KEY = "wireloop.theme";
const root = document.documentElement;

export function restoreTheme() {
  const chosen = localStorage.getItem(KEY);
  if (chosen) root.dataset.theme = chosen;
}

export function toggleTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
  localStorage.setItem(KEY, root.dataset.theme);
}
