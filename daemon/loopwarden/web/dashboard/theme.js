// Light or dark: the system's choice, until a person makes the other.

import { store, stored } from "./storage.js";

const system = () => (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");

export function applyTheme() {
  document.documentElement.dataset.theme = stored("theme") ?? "system";
}

export function switchTheme() {
  const other = (stored("theme") ?? system()) === "dark" ? "light" : "dark";
  store("theme", other === system() ? null : other);
  applyTheme();
}
