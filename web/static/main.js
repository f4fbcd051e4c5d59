// A report is shown once. The live page asks again and again while it is in view.
"use strict";

const REFRESH_MILLISECONDS = 2000;

async function attempt(action) {
  try {
    await action();
  } catch (error) {
    showNotice(error.message);
  }
}

async function refresh() {
  if (!document.hidden) {
    await attempt(async () => {
      showOverview(await ask("overview"));
      refreshJobs(true);
      await Promise.all([refreshTimeline(), refreshDetails()]);
    });
  }
  setTimeout(refresh, REFRESH_MILLISECONDS);
}

function showReport() {
  const rest = REPORT.overview.jobs.Failed - REPORT.jobs.length;
  document.body.classList.add("report");
  showOverview(REPORT.overview);
  fill("jobs-title", "Failed jobs");
  showJobs(REPORT.jobs, rest > 0 ? `and ${count(rest)} more` : "");
  attempt(refreshTimeline);
}

wireTimeline();
wireJobs();
if (REPORT) showReport();
else refresh();
