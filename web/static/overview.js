// The tiles and the tables.
"use strict";

function showOverview(facts) {
  const total = sum(Object.values(facts.jobs));
  const isEmpty = !total && !facts.pilots.total && !facts.fleets.length;
  document.title = total ? `${count(facts.jobs.Done)} of ${count(total)} done · Pilotage` : "Pilotage";
  fill("dir", facts.dir);
  showMatcher(facts);
  byId("empty").hidden = total > 0;
  byId("tiles").hidden = byId("timeline-section").hidden = isEmpty;
  byId("jobs-section").hidden = REPORT ? !REPORT.jobs.length : !total;
  fill("tiles", tiles(facts, total));
  showTable("batches", BATCH_COLUMNS, facts.batches);
  showTable("causes", CAUSE_COLUMNS, { rows: facts.causes });
  showTable("fleets", FLEET_COLUMNS, { rows: facts.fleets });
  showTable("allocations", ALLOCATION_COLUMNS, facts.allocations);
  showTable("pilots", PILOT_COLUMNS, facts.pilots);
}

function showMatcher({ matcher, as_of, trouble, unread, jobs, cpus }) {
  const live = matcher ? `Matcher running on ${matcher.host}` : "No matcher running";
  fill("matcher", REPORT ? `Report of ${new Date(as_of * 1000).toLocaleString()}` : live);
  byId("matcher").className = `badge ${matcher && !REPORT ? "active" : "ended"}`;
  showNotice(
    trouble,
    !matcher && jobs.Matched + jobs.Running + cpus.offered && "No matcher answered, so running jobs and live pilots are as it last knew them.",
    unread > 20000 && `About ${count(unread)} jobs are still to be read: the timeline and the failures are not complete yet.`,
  );
}

function showNotice(...lines) {
  const text = lines.filter(Boolean).join("\n");
  fill("notice", text);
  byId("notice").hidden = !text;
}

function tiles({ jobs, rate, reschedules, cpus, pilot_states }, total) {
  const tile = (title, number, note, tone) =>
    element("div", `tile ${number ? tone : ""}`, title, element("b", "", count(number)), element("small", "", note));
  const pick = (counts, ...names) => Object.fromEntries(names.map((name) => [name, counts[name] ?? 0]));
  const moved = pick(reschedules, "lost", "interrupted", "launch_failed");
  const live = sum(Object.values(pick(pilot_states, "active", "draining", "quarantined")));
  const pace = rate >= 1 ? `, ${count(Math.round(rate))}/s` : rate ? `, ${count(rate * 60)}/min` : "";
  return [
    tile("Done", jobs.Done, `of ${count(total)}${pace}`, "Done"),
    tile("Running", jobs.Running + jobs.Matched, cpus.offered ? `on ${count(cpus.used)} of ${plural(cpus.offered, "CPU")}` : "", "Running"),
    tile("Waiting", jobs.Waiting, jobs.Blocked ? `and ${count(jobs.Blocked)} blocked` : "", ""),
    tile("Failed", jobs.Failed, listed({ killed: jobs.Killed, skipped: jobs.Skipped }), "Failed"),
    tile("Rescheduled", sum(Object.values(moved)), listed(moved), "rescheduled"),
    tile("Live pilots", live, listed(pick(pilot_states, "quarantined", "draining", "lost", "ended")), ""),
  ];
}

function showTable(id, columns, { rows, total = rows.length }) {
  byId(id).parentElement.hidden = !total;
  const rest = total > rows.length ? element("p", "hint", `and ${count(total - rows.length)} more`) : null;
  fill(id, table(columns, rows), rest);
}

function progressBar({ jobs }) {
  const parts = STATES.filter((state) => jobs[state]).map((state) => {
    const part = element("span", state);
    part.style.flexGrow = jobs[state];
    return part;
  });
  return element("div", "bar", parts);
}

function timeLeft({ jobs, seconds_left, took }) {
  if (seconds_left != null) return `about ${duration(seconds_left)}`;
  if (jobs.Running + jobs.Matched) return "unknown";
  if (jobs.Waiting + jobs.Blocked) return "waiting";
  return took == null ? "finished" : `finished in ${duration(took)}`;
}

const BATCH_COLUMNS = [
  ["Batch", ({ batch }) => (REPORT ? batch : link(batch, () => searchFor({ batch })))],
  ["Source", (batch) => element("code", "", batch.source), "clip"],
  ["Progress", progressBar],
  ["Jobs", ({ jobs }) => listed(Object.fromEntries(STATES.map((state) => [state, jobs[state]]))), "prose"],
  ["Time left", timeLeft],
  ["Submitted", (batch) => clock(batch.created_at)],
];
const CAUSE_COLUMNS = [
  ["Jobs", (cause) => count(cause.count), "number"],
  ["State", (cause) => badge(cause.state)],
  ["Cause", (cause) => cause.reason, "prose"],
  ["Examples", (cause) => cause.examples.map((job) => link(job, () => openDetails(job)))],
];
const FLEET_COLUMNS = [
  ["Fleet", (fleet) => fleet.id],
  ["State", (fleet) => badge(fleet.state)],
  ["Arguments", (fleet) => element("code", "", fleet.arguments), "clip"],
  ["Doing", (fleet) => fleet.reason, "prose"],
];
const ALLOCATION_COLUMNS = [
  ["Slurm job", (each) => each.id],
  ["State", (each) => badge(each.state)],
  ["Fleet", (each) => each.fleet],
  ["Nodes", (each) => each.nodes],
  ["Submitted", (each) => clock(each.submitted_at)],
  ["Started", (each) => clock(each.started_at)],
  ["Lasted", lasted],
  ["Note", (each) => each.reason, "prose"],
];
const PILOT_COLUMNS = [
  ["Name", (pilot) => pilot.name],
  ["State", (pilot) => badge(pilot.state)],
  ["Jobs now", (pilot) => pilot.jobs],
  ["CPUs", (pilot) => `${count(pilot.cpus_used)} of ${count(pilot.cpus)}`],
  ["GPUs", (pilot) => pilot.gpus || null],
  ["Memory", (pilot) => size(pilot.mem)],
  ["Allocation", (pilot) => pilot.allocation],
  ["Joined", (pilot) => clock(pilot.joined_at)],
  ["Time left", (pilot) => duration(pilot.seconds_left)],
  ["Note", (pilot) => pilot.reason ?? (pilot.reserved_for && `reserved for job ${pilot.reserved_for}`), "prose"],
];
