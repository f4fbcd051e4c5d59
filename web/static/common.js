// What every part of the page uses. Text reaches the page only as text nodes, never as markup.
"use strict";

const byId = (id) => document.getElementById(id);
const REPORT = byId("report") && JSON.parse(byId("report").textContent);
const TOKEN = new URLSearchParams(location.search).get("token");
const STATES = ["Done", "Failed", "Killed", "Skipped", "Running", "Matched", "Waiting", "Blocked"];

async function ask(path, parameters = {}) {
  const given = Object.entries(parameters).filter(([, value]) => value != null && value !== "");
  const headers = { Authorization: `Bearer ${TOKEN}` };
  const response = await fetch(`api/${path}?${new URLSearchParams(given)}`, { headers }).catch(() => {
    throw new Error("The dashboard's server does not answer. This is the last that it told.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.flat().filter((child) => child != null));
  return made;
}

function link(text, action) {
  const made = element("button", "link", text);
  made.onclick = action;
  return made;
}

const badge = (state) => element("span", `badge ${state}`, state.replaceAll("_", " "));

// Each column is a title, a function from a row to its cell, and perhaps a class.
function table(columns, rows) {
  const cell = ([, content, className], row) => {
    const made = element("td", className, content(row));
    if (className === "clip") made.title = made.textContent;
    return made;
  };
  const head = element("tr", "", columns.map(([title, , className]) => element("th", className, title)));
  const body = rows.map((row) => element("tr", "", columns.map((column) => cell(column, row))));
  return element("table", "", element("thead", "", head), element("tbody", "", body));
}

// What has not changed is left alone, with its selection and focus.
function fill(id, ...children) {
  const place = byId(id);
  const fresh = place.cloneNode(false);
  fresh.append(...children.flat().filter((child) => child != null));
  if (!place.isEqualNode(fresh)) place.replaceChildren(...fresh.childNodes);
}

const count = (number) => number.toLocaleString("en", { maximumFractionDigits: 1 });
const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const sum = (numbers) => numbers.reduce((total, each) => total + each, 0);
const listed = (counts) =>
  Object.entries(counts).filter(([, n]) => n).map(([name, n]) => `${count(n)} ${name.replaceAll("_", " ")}`).join(", ");

function duration(seconds) {
  if (seconds == null) return null;
  if (seconds < 59.5) return `${Number(Math.max(seconds, 0).toPrecision(2))}s`;
  const whole = Math.round(seconds);
  const terms = [[whole / 86400, "d"], [(whole / 3600) % 24, "h"], [(whole / 60) % 60, "m"], [whole % 60, "s"]];
  const first = terms.findIndex(([amount]) => amount >= 1);
  return terms.slice(first, first + 2).map(([amount, unit]) => Math.floor(amount) + unit).join(" ");
}

function size(bytes) {
  if (bytes == null) return null;
  const power = Math.min(Math.floor(Math.log2(bytes || 1) / 10), 5);
  return count(bytes / 1024 ** power) + "BKMGTP"[power];
}

const formatDate = uPlot.fmtDate("{MMM} {D}, {HH}:{mm}:{ss}");
const clock = (epoch) => (epoch == null ? null : formatDate(new Date(epoch * 1000)));
const lasted = (span) => (span.started_at && span.ended_at ? duration(span.ended_at - span.started_at) : null);
