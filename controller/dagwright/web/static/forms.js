// Keeps a form's preview true to its fields, and a form from being sent by accident or lost to an ended login.
import { isLoggedIn } from "./live.js";

document.addEventListener("change", ({ target }) => {
  if (!target.matches("[data-submits]")) return;
  sessionStorage.focus = target.name;
  target.form.requestSubmit(target.form.querySelector("[data-previews]"));
});
document.querySelector(`[data-submits][name="${CSS.escape(sessionStorage.focus ?? "")}"]`)?.focus();
delete sessionStorage.focus;

// What was previewed is no longer what the form says.
document.addEventListener("input", ({ target }) => {
  if (target.name !== "comment") document.getElementById("previewed")?.remove();
});

// The second half of a double click can land on the page that the first half has opened.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("button, .button")) event.preventDefault();
});

// A proxy would drop a form that is sent after its login has ended, so the fields go through the login in the address.
let isChecked = false;
document.addEventListener("submit", async (event) => {
  const { target: form, submitter } = event;
  const isChange = (submitter?.getAttribute("formmethod") ?? form.method) === "post";
  if (isChecked || !isChange || !document.querySelector("[data-proxied]")) return;
  event.preventDefault();
  const fields = new URLSearchParams([...new FormData(form), ["unsent", "on"]]);
  if (!(await isLoggedIn())) return location.assign(`${form.action}?${fields}`);
  isChecked = true;
  form.requestSubmit(submitter);
  isChecked = false;
});

// A page that the browser has kept for its Back button has an old preview, and a form that may have been sent.
addEventListener("pageshow", (event) => event.persisted && location.reload());
