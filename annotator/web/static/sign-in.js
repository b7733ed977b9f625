// The sign-in page. It imports nothing, since the other scripts are behind the gate.

const form = /** @type {HTMLFormElement} */ (document.getElementById("sign-in"));
const problem = /** @type {HTMLElement} */ (document.getElementById("problem"));

const theme = localStorage.getItem("theme");
document.body.classList.toggle("dark", theme ? theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches);

form.onsubmit = async (/** @type {Event} */ event) => {
  event.preventDefault();
  const body = JSON.stringify(Object.fromEntries(new FormData(form)));
  try {
    const answer = await fetch("api/sign-in", { method: "POST", headers: { "Content-Type": "application/json" }, body });
    if (answer.ok) location.replace(`./${location.hash}`);
    else problem.textContent = (await answer.json()).error;
  } catch {
    problem.textContent = "The server cannot be reached.";
  }
};
