// An action on all that a search finds: the count first, then one step at a time, until it is done or stopped.

import { toast, VERBS } from "./actions.js";
import { getSlow, post } from "./api.js";
import { backButton, openDialog } from "./dialog.js";
import { h } from "./dom.js";
import { count, many, printable, sentence, showTime } from "./format.js";
import { JOB_LISTS } from "./list_names.js";
import { refresh } from "./reading.js";
import { state } from "./state.js";
import { bar, errorText, facts } from "./widgets.js";

/** `cause` is the row of the cause that the filters name, if it is at hand. */
export async function actOnSearch(verb, { profile, list, filters }, cause) {
  const dialog = openDialog();
  const { noun } = JOB_LISTS[list];
  const { doing, done, all, style } = VERBS[verb];
  const path = ["profiles", profile, "jobs"];
  const subject = describe(profile, filters, cause);
  const showFailure = (title, error) =>
    dialog.show(title, [subject, notice(sentence(error.message))], backButton("Close"));

  async function countAndAsk(query, confirmed) {
    dialog.show(`Counting ${noun}s…`, subject, backButton());
    try {
      const { count: total, times } = await getSlow([...path, "count"], query);
      // With the times of the count, the action takes no job that came after it.
      const pinned = { ...query, ...times };
      if (!dialog.isOpen()) return;
      if (!total) dialog.show(`There are no such ${noun}s`, subject, backButton("Close"));
      else if (total <= confirmed) await run(pinned, total);
      else ask(pinned, total, confirmed);
    } catch (error) {
      showFailure("They could not be counted", error);
    }
  }

  function ask(query, total, confirmed) {
    // An unfinished job can move into a list after it was counted, so those are counted again at the last moment.
    const go = () => (verb === "cancel" ? countAndAsk(query, total) : run(query, total));
    const warning = confirmed ? notice("More jobs match than when they were counted.") : verb === "retry" && queueWarning(total);
    dialog.show(
      `${sentence(verb)} ${exactly(total, noun)}?`,
      [subject, h("p", all), warning],
      [backButton(), h("button", { class: style }, `${sentence(verb)} ${exactly(total, "job")}`)],
      go,
    );
  }

  async function run(query, total) {
    let [sum, cursor] = [0, null];
    try {
      do {
        const text = `${sum.toLocaleString("en")} of ${total.toLocaleString("en")}`;
        const meter = h("div.meter", { role: "progressbar", "aria-valuenow": sum, "aria-valuemax": total }, bar(sum / total), text);
        dialog.show(`${doing} ${noun}s…`, [subject, meter], backButton("Stop"));
        const step = await post([...path, verb], { ...query, cursor });
        [sum, cursor] = [sum + step.done, step.cursor];
      } while (cursor && dialog.isOpen());
      const outcome = `${done} ${exactly(sum, "job")}`;
      if (!dialog.isOpen()) toast(cursor ? `Stopped. ${outcome} of ${count(total)}.` : `${outcome}.`);
      const rest = sum < total && h("p", `The other ${count(total - sum)} were left alone: they had changed since the count, or are still in use.`);
      dialog.show(outcome, [subject, rest], backButton("Close"));
    } catch (error) {
      if (!dialog.isOpen()) toast(sentence(error.message), "bad");
      showFailure(`Stopped after at least ${exactly(sum, "job")}`, error);
    }
    await refresh();
  }

  await countAndAsk({ state: list, ...filters });
}

const notice = (text) => h("p.error", { role: "alert" }, text);
const exactly = (n, thing) => many(n, thing, (each) => each.toLocaleString("en"));

function queueWarning(total) {
  const { max_queue, queued, delayed, items } = state.profile ?? {};
  return max_queue != null && queued + delayed + items + total >= max_queue &&
    notice(`This fills the queue, whose max_queue is ${count(max_queue)}, so new jobs are refused until it has drained.`);
}

function describe(profile, filters, row) {
  const { id, task, key, error, cause, since, until } = filters;
  const code = (text) => text && h("code", printable(text));
  return h("div.subject", facts({
    Profile: profile,
    Filters: !Object.keys(filters).length && "None, so this is the whole list",
    Id: code(id),
    Task: code(task ?? row?.task),
    Key: code(key),
    "Error contains": code(error),
    Cause: row ? errorText(row.error) : cause && "The one that is listed",
    Since: since && showTime(since),
    Until: until && showTime(until),
  }));
}
