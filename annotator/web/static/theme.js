// Light or dark, and the colours of objects. Both are this browser's choice.

import { byId, colourOf } from "./dom.js";

/** @param {() => void} redraw */
export function setUpTheme(redraw) {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const apply = () => {
    const chosen = localStorage.getItem("theme");
    document.body.classList.toggle("dark", chosen ? chosen === "dark" : system.matches); // Gradio's too
    redraw();
  };
  system.addEventListener("change", apply);
  byId("theme").onclick = () => {
    localStorage.setItem("theme", document.body.classList.contains("dark") ? "light" : "dark");
    apply();
  };
  byId("by-category").checked = localStorage.getItem("colours") === "category";
  byId("by-category").onchange = () => {
    localStorage.setItem("colours", byId("by-category").checked ? "category" : "object");
    redraw();
  };
  apply();
}

/** @returns {(name: string) => string} the theme's colour of that name, for canvases */
export function themeColours() {
  const style = getComputedStyle(document.body);
  return (name) => style.getPropertyValue(`--ct-${name}`);
}

/** @param {import("./labels.js").Labels} labels @param {import("./api.js").Track} track */
export function colourOfTrack(labels, track) {
  const category = byId("by-category").checked ? labels.category(track.category) : undefined;
  return category?.colour ?? colourOf(track.id);
}
