// Who is signed in, and the dialog of accounts.

import { get, send } from "./api.js";
import { button, byId, element, forget, iconButton, options, rebuild, setText } from "./dom.js";
import { notify } from "./status.js";

/** @import { Account } from "./api.js" */

const ROLES = ["annotator", "reviewer", "admin"];
/** @type {Record<string, string>} */
export const STATUS_TITLES = { open: "In progress", submitted: "Submitted", returned: "Sent back", approved: "Approved" };

/** @type {{me: Account|null, accounts: Account[]}} */
export const people = { me: null, accounts: [] };

/** Only to hide what the server would refuse. @param {string} role */
export const hasRole = (role) => !people.me || ROLES.indexOf(people.me.role) >= ROLES.indexOf(role);

export async function setUpPeople() {
  byId("me").onclick = () => {
    byId("token").hidden = true;
    byId("people-dialog").showModal();
    load().catch(notify);
  };
  byId("sign-out").onclick = () => send("sign-out").then(() => location.assign("sign-in"), notify);
  byId("make-token").onclick = async () => {
    const token = await change("token", { own: byId("own-password").value });
    Object.assign(byId("token"), { hidden: !token, value: token ?? "" });
  };
  byId("change-password").onclick = () => people.me && setPassword(people.me.name);
  byId("add-account").onsubmit = async (/** @type {Event} */ event) => {
    event.preventDefault();
    const added = await change("add", Object.fromEntries(new FormData(byId("add-account"))));
    if (added !== undefined) byId("add-account").reset();
  };
  await load();
}

async function load() {
  Object.assign(people, await get("accounts"));
  setText("me", people.me?.name ?? "");
  for (const each of byId("editor").querySelectorAll("[data-role], [data-team]")) {
    each.toggleAttribute("data-denied", !hasRole(each.dataset.role ?? "annotator") || ("team" in each.dataset && !people.me));
  }
  forget(byId("accounts"));
  rebuild(byId("accounts"), null, () => people.accounts.map(row));
}

/** @param {string} action @param {object} body @returns {Promise<any>} undefined if it failed */
async function change(action, body) {
  const answer = await send(`accounts/${action}`, body).catch(notify);
  await load().catch(notify);
  return answer;
}

/** @param {string} name */
async function setPassword(name) {
  const given = { name, password: byId("new-password").value, own: byId("own-password").value };
  if ((await change("password", given)) === undefined) return;
  byId("new-password").value = "";
  notify(`The password of ${name} is changed.`);
}

/** @param {Account} account */
function row({ name, role }) {
  const choice = element("select", { ariaLabel: `Role of ${name}` }, ...options(ROLES, role));
  choice.onchange = () => change("role", { name, role: choice.value });
  const remove = () => confirm(`Remove the account ${name}? Its edits stay.`) && change("remove", { name });
  const reset = button("Give the new password", () => setPassword(name), { ariaLabel: `Give ${name} the new password` });
  return element("li", {}, element("span", {}, name), choice, reset, iconButton("delete", `Remove ${name}`, remove));
}
