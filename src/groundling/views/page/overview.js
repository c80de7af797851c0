// What is going wrong: the flagged and unchecked shares over time and by a column, and the
// documents and questions behind most flags. Each line links to its rows.

const [PERIOD, DOCUMENT, QUESTION] = ["@time", "@document", "@question"]; // beside the log's columns
const TIMES = ["time", "timestamp", "date", "created_at", "start_time", "starttime", "created"];
const MOST_GROUPS = 12;
const MOST_CAUSES = 5;
const HOUR = 3600e3;

const link = (label, filter) => Object.assign(make("a", "", make("bdi", "", label)), { href: `#${new URLSearchParams(filter)}` });
const shortened = (text) => text.trim().replace(/\s+/g, " ").replace(/^([^]{80})[^]+/u, "$1…");

/** A number is seconds or milliseconds since 1970. A time without a zone is in UTC. */
function timeOf(value = "") {
  if (/^\d{10}(\d{3})?(\.\d*)?$/.test(value)) return value * (value < 1e11 ? 1000 : 1);
  return /^\d{4}-\d\d-\d\d/.test(value) ? Date.parse(value.replace(" ", "T").replace(/(T[\d:.]+)$/, "$1Z")) : NaN;
}

/** Give each row its hour, day, week or month: the shortest of which there are few enough. */
function addPeriods(rows, columns) {
  const column = columns.find((name) => TIMES.includes(name.toLowerCase()));
  const timed = rows.map((row) => [row, timeOf(row.columns.get(column))]).filter(([, time]) => !isNaN(time));
  const iso = (time, size) => new Date(time).toISOString().slice(0, size);
  const periods = [
    (time) => `${iso(time, 13).replace("T", " ")}:00`,
    (time) => iso(time, 10),
    (time) => `week of ${iso(time - ((new Date(time).getUTCDay() + 6) % 7) * 24 * HOUR, 10)}`,
    (time) => iso(time, 7),
  ];
  const period = periods.find((name) => new Set(timed.map(([, time]) => name(time))).size <= 14) ?? periods.at(-1);
  for (const [row, time] of timed) row.columns.set(PERIOD, period(time));
}

/** A row's values in a column. Its documents are those that decided a flagged sentence. */
function valuesOf(row, column) {
  if (column === QUESTION) return row.question ? [shortened(row.question)] : [];
  if (column !== DOCUMENT) return row.columns.has(column) ? [row.columns.get(column)] : [];
  const deciding = (row.result.sentences ?? []).filter((each) => each.flagged).map((each) => row.documents.get(each.support?.spans[0]?.document));
  return [...new Set(deciding.filter((each) => each && each.origin !== "call").map(({ name, text }) => name ?? shortened(text.slice(0, 400))))];
}

function groupsOf(rows, column) {
  const pairs = rows.flatMap((row) => valuesOf(row, column).map((value) => [value, row]));
  return [...Map.groupBy(pairs, ([value]) => value)].map(([value, own]) => {
    const count = (kind) => own.filter(([, row]) => row.kinds.has(kind)).length;
    return { value, size: own.length, flagged: count("flagged"), unscored: count("unscored") };
  });
}

function table(headings, lines) {
  const body = lines.map(([first, ...others]) => make("tr", "", make("th", "", first), ...others.map((each) => make("td", "", each))));
  return make("table", "", make("thead", "", make("tr", "", ...headings.map((each) => make("th", "", each)))), make("tbody", "", ...body));
}

/** The flagged share is of the answers that were checked. */
function shares(by, heading, groups) {
  const share = (count, among, filter) => {
    if (!count) return among ? "0%" : "–";
    const bar = make("span", `bar ${filter.show}`);
    bar.style.setProperty("--share", count / among);
    return make("span", "share", link(count / among < 0.005 ? "<1%" : percent(count / among), filter), bar);
  };
  return table([heading, "answers", "flagged", "unchecked"], groups.map(({ value, size, flagged, unscored }) => [
    link(shortened(value), { by, value }),
    size.toLocaleString("en"),
    share(flagged, size - unscored, { by, value, show: "flagged" }),
    share(unscored, size, { by, value, show: "unscored" }),
  ]));
}

function drawOverview(rows) {
  const put = (id, groups, content) => {
    byId(id).closest("section").hidden = !groups.length;
    byId(id).replaceChildren(content);
  };
  const columns = [...new Set(rows.flatMap((row) => [...row.columns.keys()]))];
  addPeriods(rows, columns);
  const periods = groupsOf(rows, PERIOD).sort((a, b) => a.value.localeCompare(b.value));
  put("over-time", periods.slice(1), shares(PERIOD, "time (UTC)", periods));
  for (const [id, by, heading] of [["by-document", DOCUMENT, "document"], ["by-question", QUESTION, "question"]]) {
    const worst = groupsOf(rows, by).filter((each) => each.flagged).sort((a, b) => b.flagged - a.flagged).slice(0, MOST_CAUSES);
    const lines = worst.map(({ value, flagged, size }) => [link(value, { by, value, show: "flagged" }), by === QUESTION ? `${flagged.toLocaleString("en")} of ${size.toLocaleString("en")}` : flagged.toLocaleString("en")]);
    put(id, worst, table([heading, "flagged answers"], lines));
  }
  const chooser = byId("column");
  chooser.replaceChildren(...columns.filter((name) => !TIMES.includes(name.toLowerCase())).map((name) => new Option(printable(name), name)));
  return () => {
    const groups = groupsOf(rows, chooser.value).sort((a, b) => b.flagged - a.flagged || b.size - a.size);
    const more = groups.length > MOST_GROUPS && make("p", "quiet", `These are the ${MOST_GROUPS} of ${groups.length} with the most flags.`);
    put("by-column", chooser.options, make("div", "", shares(chooser.value, chooser.value, groups.slice(0, MOST_GROUPS)), more));
  };
}
