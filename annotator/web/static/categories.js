// The dialog of the project's categories, their colours and their attributes.

import { request, send } from "./api.js";
import { button, byId, counted, element, forget, iconButton, options, rebuild } from "./dom.js";
import { edit } from "./edits.js";
import { notify } from "./status.js";

/** @import { AttributeSpec, Category, ProjectState } from "./api.js" */

/** @type {ProjectState|null} */ let state = null;
/** @type {string|null} the category whose attributes are showing */ let opened = null;
let query = "";

export function setUpCategories() {
  byId("add-category").onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    change("define", { name: byId("added-category").value });
    byId("added-category").value = "";
  };
  byId("categories-locked").onchange = () => change("lock", { locked: byId("categories-locked").checked });
  byId("choose-categories").onclick = () => byId("category-file").click();
  byId("category-file").onchange = () => {
    const [body] = byId("category-file").files;
    byId("category-file").value = "";
    edit(async () => {
      const answer = await request(`categories/load${query}`, { method: "POST", body });
      notify(`Read ${counted(await answer.json(), "name")}.`);
    });
  };
}

/** @param {number} [videoId] the open video, from which the edits can be undone */
export function openCategories(videoId) {
  query = videoId ? `?video=${videoId}` : "";
  byId("category-dialog").showModal();
  if (state) drawCategories(state);
}

/** @param {ProjectState} latest */
export function drawCategories(latest) {
  state = latest;
  if (!byId("category-dialog").open) return;
  const { categories, areCategoriesLocked } = latest;
  byId("categories-locked").checked = areCategoriesLocked;
  rebuild(byId("category-rows"), [categories, opened], () => categories.map(row));
}

/** @param {string} action @param {object} body */
async function change(action, body) {
  await edit(() => send(`categories/${action}${query}`, body));
  forget(byId("category-rows"));
  if (state) drawCategories(state);
}

/** @param {Category} category */
function row(category) {
  const { name, attributes } = category;
  const colour = element("input", { type: "color", value: category.colour, ariaLabel: `Colour of ${name}` });
  colour.onchange = () => {
    change("define", { name, colour: colour.value });
    if (!byId("by-category").checked) byId("by-category").click();
  };
  const field = element("input", { type: "text", value: name, maxLength: 100, ariaLabel: `Name of ${name}` });
  field.onchange = () => {
    const to = field.value.trim();
    const twin = state?.categories.find((e) => e.name !== name && e.name.toLowerCase() === to.toLowerCase());
    if (twin && !confirm(`Merge every ${name} into ${twin.name}, in all videos?`)) field.value = name;
    else change("rename", { name, to });
  };
  const toggle = () => {
    opened = opened === name ? null : name;
    if (state) drawCategories(state);
  };
  return element(
    "li",
    {},
    colour,
    field,
    button(counted(attributes.length, "attribute"), toggle, { ariaExpanded: String(opened === name) }),
    iconButton("delete", `Remove the category ${name}`, () => change("remove", { name })),
    opened === name ? attributeList(category) : "",
  );
}

/** @param {Category} category */
function attributeList({ name, attributes }) {
  const define = (/** @type {AttributeSpec[]} */ specs) => change("define", { name, attributes: specs });
  const listed = attributes.flatMap((spec) => {
    const facts = [spec.type, spec.per_frame ? "each frame" : "whole object"];
    const remove = () => define(attributes.filter((each) => each !== spec));
    const text = element("span", {}, spec.name, " ", element("small", {}, facts.join(" · ")));
    const heading = element("p", {}, text, iconButton("delete", `Remove the attribute ${spec.name}`, remove));
    const setChoices = (/** @type {string[]} */ choices) =>
      define(attributes.map((each) => (each === spec ? { ...spec, choices } : each)));
    return spec.type === "choice" ? [heading, buildChoiceEditor(name, spec, setChoices)] : [heading];
  });
  const title = element("input", { type: "text", placeholder: "Attribute", ariaLabel: "Attribute", required: true });
  const type = element("select", { ariaLabel: "Type" }, ...options(["text", "number", "checkbox", "choice"], "text"));
  const choices = element("input", { type: "text", placeholder: "red, green", ariaLabel: "Choices", hidden: true });
  const scopes = [["object", "whole object"], ["frame", "each frame"]];
  const scope = element("select", { ariaLabel: "Applies to" }, ...options(scopes, "object"));
  type.onchange = () => (choices.hidden = type.value !== "choice");
  const form = element("form", {}, title, type, choices, scope, element("button", {}, "Add attribute"));
  form.onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    form.lastChild.focus();
    const values = choices.value.split(",").filter((/** @type {string} */ each) => each.trim());
    define([...attributes, { name: title.value, type: type.value, choices: values, per_frame: scope.value === "frame" }]);
  };
  return element("div", {}, ...listed, form);
}

/** @param {string} name the category @param {AttributeSpec} spec @param {(choices: string[]) => unknown} setChoices */
function buildChoiceEditor(name, { name: attribute, choices }, setChoices) {
  const fields = choices.map((choice) => {
    const field = element("input", { type: "text", value: choice, maxLength: 100, ariaLabel: `Choice ${choice} of ${attribute}` });
    field.onchange = () => {
      const to = field.value.trim();
      const isMerge = to !== choice && choices.includes(to);
      if (isMerge && !confirm(`Change every ${choice} to ${to}, in all videos?`)) field.value = choice;
      else change("rename-choice", { name, attribute, choice, to });
      field.blur();
    };
    const remove = () => setChoices(choices.filter((each) => each !== choice));
    return element("span", {}, field, iconButton("delete", `Remove the choice ${choice} of ${attribute}`, remove));
  });
  const newChoice = element("input", { type: "text", placeholder: "New choice", maxLength: 100, ariaLabel: `New choice of ${attribute}` });
  newChoice.onchange = () => {
    if (newChoice.value.trim()) setChoices([...choices, newChoice.value]);
    newChoice.blur();
  };
  return element("div", { className: "ct-choices" }, ...fields, newChoice);
}
