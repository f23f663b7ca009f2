// Every page works without scripts. This one keeps a page current and streams its log, over one WebSocket.
const LOG_CHARACTERS = 300000;
// The dashboard sends something at least every seven seconds.
const SILENCE = 15000;
const page = document.getElementById("page");
const banner = document.getElementById("offline");
const sleep = (milliseconds) => new Promise((done) => setTimeout(done, milliseconds));
const isAtEnd = (box) => box.scrollHeight - box.scrollTop - box.clientHeight < 40;

// Returns false if a proxy in front of the dashboard has ended the login.
export async function isLoggedIn() {
  if (!("proxied" in page.dataset)) return true;
  const reply = await fetch("/session", { redirect: "manual" }).catch(() => null);
  return !reply || !(reply.type === "opaqueredirect" || [401, 403].includes(reply.status));
}

function tell(trouble) {
  // An error page tells of the trouble itself.
  banner.hidden = !trouble || "error" in page.dataset;
  const text = trouble ? `This page may be out of date. ${trouble}` : "";
  if (banner.textContent !== text) banner.textContent = text;
}

// On a narrow screen each row of a table wraps, so each cell needs its column's heading.
const narrow = matchMedia("(max-width: 700px)");
narrow.onchange = () => labelCells(page);
function labelCells(root) {
  if (!narrow.matches) return;
  for (const table of root.querySelectorAll(".scroll > table:not([class])")) {
    const headings = [...table.tHead.rows[0].cells].map((cell) => cell.textContent);
    for (const cell of table.querySelectorAll("td")) {
      if (cell.textContent.trim() && headings[cell.cellIndex] !== "Actions") cell.dataset.label = headings[cell.cellIndex];
    }
  }
}

const seen = new WeakSet();
function scrollToLatest() {
  for (const box of page.querySelectorAll(".latest-last")) {
    if (seen.has(box)) continue;
    seen.add(box);
    if (box.matches("pre")) box.scrollTop = box.scrollHeight;
    else box.scrollLeft = box.scrollWidth;
  }
}

// Elements are matched by their ids, so a row keeps its focus and its selection when others come and go.
function show(html) {
  const fresh = new DOMParser().parseFromString(html, "text/html");
  const link = document.activeElement.closest("a[href]");
  const target = link?.getAttribute("href");
  labelCells(fresh);
  Idiomorph.morph(page, fresh.getElementById("page"), {
    callbacks: {
      beforeNodeMorphed: (old, next) => !(old.hasAttribute?.("data-keep") || old.isEqualNode(next)),
      beforeAttributeUpdated: (name) => name !== "open",
    },
  });
  // A link with no id may have been reused for another, and the focus must stay with what it led to.
  if (link && document.activeElement.getAttribute("href") !== target) {
    document.activeElement.blur();
    page.querySelector(`a[href="${CSS.escape(target)}"]`)?.focus({ preventScroll: true });
  }
  document.title = fresh.title;
  scrollToLatest();
}

function write({ log, text, replaces }) {
  const box = document.getElementById(log);
  if (!box) return;
  if (replaces) return box.replaceChildren();
  const following = isAtEnd(box);
  const block = Object.assign(document.createElement("div"), { textContent: text });
  box.append(block);
  for (let held = box.textContent.length; held > LOG_CHARACTERS && box.firstChild !== block; box.firstChild.remove()) {
    held -= box.firstChild.textContent.length;
  }
  if (following) box.scrollTop = box.scrollHeight;
}

// Nothing moves between the press of a pointer and its release.
let shown = Promise.resolve();
document.addEventListener("pointerdown", () => {
  const released = new Promise((done) => {
    // The click comes just after the release.
    document.onpointerup = document.onpointercancel = () => setTimeout(done, 50);
    setTimeout(done, 5000);
  });
  shown = shown.then(() => released);
});

function take(message) {
  if (message.reload) return location.reload();
  tell(message.trouble);
  if (message.page) show(message.page);
  if (message.log) write(message);
}

// Resolves when the socket has ended, to whether it had worked. A tab that is not shown lets go of its own.
function connect(watches) {
  const socket = new WebSocket(location.href.replace(/^http/, "ws").split("#")[0]);
  const ended = new AbortController();
  let heardAt = Date.now();
  let hasWorked = false;
  socket.onopen = () => socket.send(watches);
  socket.onmessage = ({ data }) => {
    [heardAt, hasWorked] = [Date.now(), true];
    shown = shown.then(() => take(JSON.parse(data))).catch(reportError);
  };
  socket.onclose = () => ended.abort();
  document.addEventListener("visibilitychange", () => ended.abort(), { signal: ended.signal });
  const watchdog = setInterval(async () => {
    if (Date.now() - heardAt > SILENCE) hasWorked = false;
    else if (await isLoggedIn()) return;
    ended.abort();
  }, 2000);
  return new Promise((done) => {
    ended.signal.onabort = () => {
      clearInterval(watchdog);
      socket.close();
      done(hasWorked);
    };
  });
}

async function keepCurrent() {
  // The page's own watches are good only for the first connection. After that, the dashboard sends a new page.
  for (let watches = page.dataset.watches; "watches" in page.dataset; watches = "") {
    while (document.hidden) await sleep(200);
    const began = Date.now();
    const hasWorked = await connect(watches);
    await shown;
    if (!(await isLoggedIn())) return location.reload();
    if (!hasWorked && !document.hidden && !watches) tell("The dashboard does not answer, or a proxy refuses its WebSocket.");
    await sleep(hasWorked || watches ? Math.max(0, began + 300 - Date.now()) : 2000);
  }
}

const address = new URL(location.href);
if (address.searchParams.has("token")) {
  address.searchParams.delete("token");
  history.replaceState(null, "", address);
}
labelCells(page);
scrollToLatest();
keepCurrent();
