// The job list, and one job's details.
"use strict";

const JOBS_PER_PAGE = 25;
const list = { starts: [0], next: null, asked: 0, isSearching: false, tookLong: false };
const details = { job: null, attempt: null };

const hasDetails = (job) => Boolean(job && (!REPORT || REPORT.details[job]));

const JOB_COLUMNS = [
  ["ID", (job) => link(job.id, () => openDetails(job.id))],
  ["State", (job) => badge(job.state)],
  ["Batch", (job) => job.batch],
  ["Name or command", (job) => job.name ?? element("code", "", job.command), "clip"],
  ["Parameters", (job) => job.params, "clip"],
  ["Attempts", (job) => job.attempts],
  ["Pilot", (job) => job.pilot],
  ["Took", lasted],
  ["Reason", (job) => job.reason, "clip"],
];

function showJobs(jobs, note) {
  const columns = JOB_COLUMNS.filter(([title]) => title !== "Parameters" || jobs.some((job) => job.params));
  fill("jobs", jobs.length ? table(columns, jobs) : null);
  fill("jobs-note", note);
}

// The server searches for a moment at a time. `quietly` keeps the old rows until the new ones are complete.
async function refreshJobs(quietly) {
  if (quietly && (list.isSearching || list.tookLong)) return;
  const asked = ++list.asked;
  const filters = Object.fromEntries(new FormData(byId("search")));
  let jobs = [];
  let next = list.starts.at(-1);
  Object.assign(list, { isSearching: true, tookLong: false });
  try {
    while (next != null && jobs.length < JOBS_PER_PAGE) {
      const page = await ask("jobs", { ...filters, start: next });
      if (asked !== list.asked) return;
      jobs = [...jobs, ...page.jobs];
      next = jobs[JOBS_PER_PAGE]?.id ?? page.next;
      list.tookLong ||= next != null && jobs.length < JOBS_PER_PAGE;
      if (list.tookLong && !quietly) showJobs(jobs, `Searching, at job ${count(next ?? 0)}…`);
    }
    showJobs(jobs.slice(0, JOBS_PER_PAGE), jobs.length ? "" : "No job matches.");
  } catch (error) {
    if (asked !== list.asked) return;
    if (!quietly) showJobs([], error.message);
    next = null;
  }
  Object.assign(list, { next, isSearching: false });
  byId("jobs-back").disabled = list.starts.length < 2;
  byId("jobs-on").disabled = next == null;
}

function turnTo(starts) {
  list.starts = starts;
  byId("jobs-on").disabled = true;
  refreshJobs();
}

function searchFor({ batch }) {
  byId("search").reset();
  byId("search").elements.batch.value = batch;
  byId("jobs-section").scrollIntoView();
  turnTo([0]);
}

function openDetails(job, attempt = null) {
  Object.assign(details, { job, attempt });
  fill("details-title", `Job ${job}`);
  fill("details-body");
  byId("tip").hidden = true;
  byId("details").showModal();
  refreshDetails();
}

async function refreshDetails() {
  const { job, attempt } = details;
  if (!byId("details").open) return;
  const isWanted = () => job === details.job && attempt === details.attempt;
  try {
    const told = REPORT ? REPORT.details[job] : await ask(`jobs/${job}`, { attempt });
    if (isWanted()) showDetails(told);
  } catch (error) {
    if (isWanted()) fill("details-body", error.message);
  }
}

function showDetails({ job, why, logs }) {
  const part = (title, content) => [element("h3", "", title), content];
  const text = (words) => element("pre", "", words);
  const needs = Object.entries(job.resources).map(([name, n]) => `${name} ${name === "mem" ? size(n) : n}`);
  const params = Object.entries(job.params).map(([name, value]) => `${name}=${value}`);
  const rows = job.attempts.flatMap((each) => [each, ...(each.members ?? [])]);
  const output = Object.entries(logs).filter(([, log]) => log.text).flatMap(([stream, log]) =>
    part(`${log.cut ? "The end of " : ""}${stream}${details.attempt ? ` of attempt ${details.attempt}` : ""}`, element("pre", "log", log.text)));
  const places = () => [...byId("details-body").querySelectorAll("pre")];
  // Output shows its end, and follows it, until the reader scrolls up.
  const scrolled = places().map((place) => (place.scrollHeight - place.scrollTop > place.clientHeight + 1 ? place.scrollTop : null));
  fill("details-title", `Job ${job.id}${job.name ? `: ${job.name}` : ""}`);
  fill(
    "details-body",
    element("p", "", badge(job.state), ` · batch ${job.batch} · ${needs.join(", ")} · in `, element("code", "", job.cwd)),
    text(job.command),
    params.length ? part("Parameters", text(params.join("\n"))) : null,
    part("Why", text(why)),
    rows.length ? part("History", table(attemptColumns(job.id), rows)) : null,
    output.length ? output : element("p", "hint", "No output was kept."),
  );
  places().forEach((place, at) => (place.scrollTop = scrolled[at] ?? (place.className === "log" ? place.scrollHeight : 0)));
}

const attemptColumns = (job) => [
  ["Attempt", ({ role, rank, number }) => (role ? `${role} ${rank}` : REPORT ? number : link(number, () => openDetails(job, number)))],
  ["Outcome", (each) => badge(each.outcome ?? (each.started_at ? "running" : "Matched"))],
  ["Pilot", (each) => each.pilot],
  ["Matched", (each) => clock(each.matched_at)],
  ["Took", lasted],
  ["CPU", (each) => duration(each.cpu_seconds)],
  ["Memory", (each) => size(each.max_rss_bytes)],
  ["Reason", (each) => each.reason, "prose"],
];

function wireJobs() {
  let typing;
  byId("search").elements.state.append(...STATES.map((state) => new Option(state)));
  byId("search").onsubmit = (event) => event.preventDefault();
  byId("search").oninput = byId("search").elements.state.onchange = () => {
    clearTimeout(typing);
    typing = setTimeout(() => turnTo([0]), 200);
  };
  byId("jobs-on").onclick = () => turnTo([...list.starts, list.next]);
  byId("jobs-back").onclick = () => turnTo(list.starts.slice(0, Math.max(list.starts.length - 1, 1)));
  byId("details-close").onclick = () => byId("details").close();
}
