// The steps of a run as a tree, of which only the unfolded parts are fetched.
//
// A listing is one page of steps: a run's own, or those under one of its loops. A step's position
// has a part for each step around it, and a seven-digit part for each loop item.

import { get } from "./api.js";
import { isUnfinished } from "./parts.js";

const STEPS_IN_A_PAGE = 200;
const UNFOLDED_LOOP = 8;
const MOST_UNFOLDED_LOOPS = 10;
const LONG_LOOP = 20;
const ITEM_DIGITS = 7;

export const stepKey = (runId, position) => `${runId}/${position}`;

class Listing {
  steps = null;
  next = null;
  start = "";
  earlierStarts = [];
  /** Whether it was read after its run or loop had ended, and so will not change. */
  isFinal = false;

  constructor(runId, under, { failedOnly = false, isChild = false }) {
    Object.assign(this, { runId, under, failedOnly, isChild });
  }

  async load(ownerHasEnded) {
    if (this.isFinal) return;
    const { under, start, failedOnly: failed } = this;
    try {
      // A child that was started without waiting outlives its step.
      const hasEnded = this.isChild
        ? !isUnfinished(await get(["runs", this.runId], { steps: false }))
        : ownerHasEnded;
      const page = await get(["runs", this.runId, "steps"], {
        under,
        start,
        failed,
        outline: true,
        limit: STEPS_IN_A_PAGE,
      });
      if (start !== this.start || failed !== this.failedOnly || this.isFinal) return;
      Object.assign(this, { steps: page.steps, next: page.nextSteps, isGone: false });
      this.isFinal = hasEnded && !page.steps.some(isUnfinished); // A step can be stopping after its run.
    } catch (error) {
      if (error.code !== "RunNotFound") throw error;
      Object.assign(this, { steps: [], isGone: ownerHasEnded }); // Purged, or else about to start.
    }
  }

  get isWhole() {
    return Boolean(this.steps) && !this.start && !this.next && !this.failedOnly;
  }

  goTo(start) {
    this.earlierStarts.push(this.start);
    Object.assign(this, { start, isFinal: false });
  }

  goBack() {
    Object.assign(this, { start: this.earlierStarts.pop() ?? "", isFinal: false });
  }

  goToItem(index) {
    this.failedOnly = false;
    this.goTo(`${this.under}.${String(index).padStart(ITEM_DIGITS, "0")}`);
  }

  setFailedOnly(failedOnly) {
    Object.assign(this, { failedOnly, start: "", earlierStarts: [], isFinal: false });
  }
}

export class StepTree {
  #listings = new Map();
  #unfolded = new Map();

  constructor(runId) {
    this.runId = runId;
    this.root = this.#listing(runId, "");
  }

  #listing(runId, under, failedOnly) {
    const key = stepKey(runId, under);
    const isChild = !under && runId !== this.runId;
    if (!this.#listings.has(key)) this.#listings.set(key, new Listing(runId, under, { failedOnly, isChild }));
    return this.#listings.get(key);
  }

  /** The listing that holds a loop's items or a child run's steps. */
  #inner(runId, step) {
    if (step.childRunId) return this.#listing(step.childRunId, "");
    if (!step.items) return null;
    const { failed, succeeded, total } = step.items;
    return this.#listing(runId, step.position, failed > 0 && (total ?? failed + succeeded) > LONG_LOOP);
  }

  #isUnfolded(runId, step) {
    return this.#unfolded.get(stepKey(runId, step.position)) ?? !(step.items || step.childRunId);
  }

  setUnfolded(key, unfolded) {
    this.#unfolded.set(key, unfolded);
  }

  /** Fetch whatever is in sight and may have changed. */
  async load(runHasEnded, listing = this.root) {
    await listing.load(runHasEnded);
    if (listing === this.root) this.#unfoldShortLoops();
    const { runId, steps } = listing;
    const open = (steps ?? []).filter((step) => this.#isUnfolded(runId, step) && this.#inner(runId, step));
    await Promise.all(open.map((step) => this.load(!isUnfinished(step), this.#inner(runId, step))));
  }

  #unfoldShortLoops() {
    for (const { position, items } of (this.root.steps ?? [])
      .filter((step) => step.items)
      .slice(0, MOST_UNFOLDED_LOOPS)) {
      const key = stepKey(this.runId, position);
      if (!this.#unfolded.has(key) && items.total && items.total <= UNFOLDED_LOOP)
        this.#unfolded.set(key, true);
    }
  }

  /** Unfold the loops around a step, and turn to the pages that it is on. */
  async reveal(runId, position, hasEnded) {
    const parts = position.split(".");
    let listing = this.#listing(runId, "");
    for (let end = 1; end <= parts.length; end++) {
      const isLoop = parts[end]?.length === ITEM_DIGITS;
      if (!isLoop && end < parts.length) continue;
      const wanted = parts.slice(0, end).join(".");
      const find = () => listing.steps?.find((step) => step.position === wanted);
      await listing.load(hasEnded);
      if (!find() && (listing.next || listing.failedOnly)) {
        listing.failedOnly = false;
        listing.goTo(wanted);
        await listing.load(hasEnded);
      }
      if (!isLoop || !find()) return;
      this.setUnfolded(stepKey(runId, wanted), true);
      hasEnded = !isUnfinished(find());
      listing = this.#inner(runId, find());
    }
  }

  /** What to draw, top to bottom: rows with a `step`, and rows with a `listing` to page through. */
  *rows(listing = this.root, depth = 0, loop = null) {
    const { runId } = listing;
    const steps = listing.steps ?? [];
    const around = [];
    if (!listing.isWhole || (!steps.length && depth)) yield { listing, depth, loop };
    for (const [index, step] of steps.entries()) {
      while (around.length && !step.position.startsWith(`${around.at(-1).position}.`)) around.pop();
      if (around.some((outer) => !this.#isUnfolded(runId, outer))) continue;
      const inner = this.#inner(runId, step);
      const canUnfold = Boolean(inner) || steps[index + 1]?.position.startsWith(`${step.position}.`);
      const unfolded = canUnfold ? this.#isUnfolded(runId, step) : null;
      const level = depth + around.length;
      const volume = step.volume ?? (step.items && inner.isWhole ? totalVolume(inner.steps) : null);
      const startsItem = Boolean(loop) && !around.length;
      yield { key: stepKey(runId, step.position), runId, step, depth: level, unfolded, volume, startsItem };
      if (inner && unfolded) yield* this.rows(inner, level + 1, step.items ? step : null);
      around.push(step);
    }
    if (listing.next) yield { listing, depth, loop, isEnd: true };
  }

  /** The run's own steps that have been fetched, after fetching the first page of each loop. */
  async withLoops(listing = this.root) {
    const steps = listing.steps ?? [];
    const loops = steps.filter((step) => step.items).slice(0, listing === this.root ? undefined : 1);
    const inner = loops.map(async (step) => {
      const items = this.#inner(this.runId, step);
      await items.load(!isUnfinished(step));
      return this.withLoops(items);
    });
    return [...steps, ...(await Promise.all(inner)).flat()];
  }
}

/** The sum of the steps' counters, or null if some of them are out of sight, in loops or child runs. */
function totalVolume(steps) {
  if (steps.some((step) => step.items || step.childRunId)) return null;
  const total = {};
  let counted = null;
  for (const { position, volume } of steps) {
    // A step's counters already hold those of the steps inside it.
    if (!volume || position.startsWith(counted)) continue;
    counted = `${position}.`;
    for (const [name, count] of Object.entries(volume)) total[name] = (total[name] ?? 0) + count;
  }
  return counted && total;
}
