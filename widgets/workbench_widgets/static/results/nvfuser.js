// nvFuser's CUDA beside ours, under the faults that the checker found in it and the places where they differ.
import { h, markOnly, scrollWithin } from "../base/dom.js";
import { Listing } from "./listing.js";

export class SideBySide {
  /**
   * @param {Py.KernelForms} made
   * @param {Record<string, string>} missing
   */
  constructor({ nvfuser, nvfuser_check, source }, missing, picture, onAccess) {
    this.picture = picture;
    this.numbers = nvfuser.numbers;
    this.theirs = new Listing(nvfuser, picture);
    this.ours = source && new Listing(source, picture, onAccess);
    for (const [at, row] of this.theirs.rows.entries()) row.dataset.line = String(this.numbers[at]);
    const problems = nvfuser_check?.problems ?? [];
    for (const { line } of nvfuser.differences) this.#row(line)?.classList.add("is-different");
    for (const { line } of problems) this.#row(line)?.classList.add("is-faulty");
    const hint = (text) => h("p.hint", {}, text);
    const verdict = problems.length ? "" : (nvfuser_check?.summary ?? missing.nvfuser_check ?? "Checking…");
    const remarks = h(
      ".cuda-remarks",
      {},
      verdict && hint(verdict),
      problems.map((problem) => this.#remark(problem, "error")),
      nvfuser_check?.notes.map(hint),
      !nvfuser.is_of_this_step &&
        hint("nvFuser's kernel is from the log's last stage. The workbench's kernel is from the current step."),
      nvfuser.differences.map((difference) => this.#remark(difference, "note")),
      nvfuser.differences.length === 0 && hint("The two have the same syncs, buffers and guarded accesses."),
    );
    this.panes = [this.theirs.element, this.ours?.element ?? hint(missing.source ?? "Not ready yet.")].map((content) =>
      h(".cuda-pane", { tabindex: 0 }, content),
    );
    const titles = ["nvFuser's CUDA", "Our numba.cuda"].map((title) => h("b.cuda-title", {}, title));
    this.element = h(".side-by-side", {}, remarks, titles, this.panes);
    queueMicrotask(() => {
      this.ours?.skipPreamble(this.panes[1]);
      if (problems.length) this.#reveal(problems[0]);
    });
  }

  get text() {
    return this.theirs.text;
  }

  light(at) {
    this.theirs.light(at, this.panes[0]);
    this.ours?.light(at, this.panes[1]);
  }

  #row(line) {
    return this.theirs.rows[this.numbers.indexOf(line)];
  }

  /** @param {Py.CudaRemark} remark */
  #reveal({ line, tensors }) {
    const row = this.#row(line);
    this.ours?.light({ tensor: tensors[0], axes: [] }, this.panes[1]);
    markOnly(this.theirs.element, "is-lit", row ? [row] : []);
    scrollWithin(this.panes[0], row);
  }

  /** @param {Py.CudaRemark} remark */
  #remark(remark, tone) {
    const { title, text, line, tensors } = remark;
    const handlers = {
      onclick: () => this.#reveal(remark),
      onpointerenter: () => this.picture.light([], tensors),
      onpointerleave: () => this.picture.light([], []),
    };
    const label = line === null ? title : `${title}, line ${line}`;
    return h("button.cuda-remark", { "data-tone": tone, ...handlers }, h("b", {}, label), " ", text);
  }
}
