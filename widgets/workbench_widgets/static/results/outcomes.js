// What a run other than a check found: a tuning, a timing in turns, a bisection, a minimization, or what
// Halide or TVM made of the schedule.
import { code, copyButton, h, plain } from "../base/dom.js";
import { finding, stopNotice } from "../base/findings.js";
import { table } from "../base/table.js";

/** @param {Py.Verdict} run */
export function progressOf({ kind, seconds, search, compiler }) {
  if (kind === "opinion") return `${compiler} is compiling and running it. The first request also loads the compiler…`;
  if (kind === "bisect") return "Checking each step in turn…";
  if (kind === "minimize") return `Dropping ops, steps and sizes while the fault remains, for up to ${seconds} s…`;
  if (kind === "race") return "Timing, and comparing the values with NumPy's…";
  if (!search) return `Timing variants of the automatic schedule, for about ${seconds} s…`;
  const { trials, seconds_left, best } = search;
  const left = seconds_left > 0 ? `about ${Math.ceil(seconds_left)} s left` : "timing the finalists";
  return `${trials} ${trials === 1 ? "trial" : "trials"} done, ${left}.${best && ` Best so far: ${best}.`}`;
}

/** @param {Py.Verdict} run */
function heading({ kind, step, right, cut_short, stopped, compiler, autoscheduler, problems }) {
  if (kind === "opinion") {
    const [mark, tone] = right ? ["✓ ", "true"] : problems.length ? ["✗ ", "false"] : ["", "partly"];
    return { title: `${mark}${autoscheduler ?? compiler}, asked at step ${step}`, tone };
  }
  const isComplete = !cut_short && !stopped;
  const title = {
    tune: `${isComplete ? "✓ " : ""}Tuned from step ${step}${cut_short ? ", until cancelled" : ""}`,
    bisect: right ? "✓ Bisected" : "✗ Bisected",
    minimize: `Minimized from step ${step}`,
  }[kind];
  return { title, tone: right && !isComplete ? "partly" : String(right) };
}

/**
 * @param {Py.Verdict} run
 * @param {Bench} bench
 */
export function outcome(run, bench) {
  const { number, kind, summary, problems, notes, rivals, doing, taken, offer, stays, stopped } = run;
  const { title, tone } = heading(run);
  const onclick = () => bench.stage("take", { number });
  const take = offer && taken !== bench.step && h("button.toggle.force", { onclick }, offer);
  const remarks = [stays && (taken === null || doing) ? [stays] : [], notes].flat();
  return [
    doing && h("p.hint.waiting", { role: "status" }, progressOf(run)),
    summary && h("p.verdict", { "data-right": tone }, h("b", {}, title), " ", summary, take),
    kind === "race" && rivals && h("h4.subheading", {}, "Timed in turns"),
    run.code && foundCode(run.code, kind === "minimize"),
    stopNotice(stopped, bench),
    problems.map((problem) => finding(problem, bench)),
    remarks.map((text) => finding({ tone: "limit", text, fixes: [] }, bench)),
    rivals && table(rivals),
    run.sides && h(".opinion", {}, run.sides.map(side)),
    run.buffers && [h("h4.subheading", {}, "Intermediate buffers"), table(run.buffers)],
  ];
}

/** @param {[string, Py.Line[]]} side */
function side([title, lines]) {
  const nest = lines.length ? foundCode(lines, false) : h("p.hint", {}, "It did not get as far as a loop nest.");
  return h("div", {}, h("h4.subheading", {}, title), nest);
}

/** @param {Py.Line[]} lines */
function foundCode(lines, canCopy) {
  const copy = canCopy && copyButton(() => `${lines.map(plain).join("\n")}\n`);
  return h(
    ".found-code",
    {},
    copy,
    lines.map((line) => h(".line", {}, code(line))),
  );
}

/**
 * The Timings tab.
 * @param {Py.Runs} runs
 * @param {Bench} bench
 */
export function timingsTab({ timings, timed_steps: steps, doing, kind, notes }, bench) {
  if (!timings) return h("p.hint", {}, "Each run that passes its check adds a row here.");
  const title = "Timings taken at different moments cannot separate a small difference from noise";
  const onclick = () => bench.stage("race", { steps, by_fusion: true });
  const race = h("button.toggle", { title, disabled: Boolean(doing), onclick }, "Time these in turns, for a verdict");
  const remarks = kind === "race" && notes.map((note) => h("span.hint.force", {}, note));
  return [table(timings), steps.length > 1 && race, remarks];
}
