import assert from "node:assert/strict";
import test from "node:test";
import { Channel } from "../../../widgets/workbench_widgets/static/base/channel.js";
import { watchKernel } from "../../../widgets/workbench_widgets/static/base/notebook.js";

function fakeModel() {
  const listeners = new Set();
  return {
    sent: [],
    results: { busy: "" },
    get(name) {
      return this[name];
    },
    send(message) {
      this.sent.push(message);
    },
    on: (_, listener) => listeners.add(listener),
    off: (_, listener) => listeners.delete(listener),
    reply({ ticket }, reply, buffers) {
      for (const listener of listeners) listener({ ticket, ...reply }, buffers);
    },
  };
}

test("each answer goes to the view and the question that asked for it", async () => {
  const model = fakeModel();
  const [one, other] = [new Channel(model), new Channel(model)];
  const asked = [one.ask("cell"), one.ask("file", { kind: "py" }), other.ask("cell")];
  model.reply(model.sent[2], { error: "No." });
  model.reply(model.sent[1], { answer: null }, ["bytes"]);
  model.reply(model.sent[0], { answer: "text" }, []);
  const outcomes = await Promise.allSettled(asked);
  assert.deepEqual(
    outcomes.map(({ value, reason }) => value ?? reason.message),
    ["text", "bytes", "No."],
  );
});

test("a message that cannot be sent is reported, and none is sent while the kernel is gone", (t) => {
  const [model, onLost] = [fakeModel(), t.mock.fn()];
  const channel = new Channel(model, onLost);
  model.send = () => assert.fail("closed");
  channel.send({ action: "undo" });
  channel.isMuted = true;
  channel.send({ action: "undo" });
  assert.equal(onLost.mock.callCount(), 1);
});

test("the backlog is asked for one question at a time, and only while a job runs", async (t) => {
  const timers = [];
  t.mock.method(globalThis, "setTimeout", (callback) => timers.push(callback));
  const model = fakeModel();
  const channel = new Channel(model);
  channel.watchJobs();
  assert.equal(timers.length, 0);
  model.results = { busy: "Timing" };
  for (const busy of ["Counting", ""]) {
    channel.watchJobs();
    assert.equal(timers.length, 1);
    const polled = timers.pop()();
    model.results = { busy };
    model.reply(model.sent.at(-1), { answer: null });
    await polled;
  }
  assert.deepEqual([timers.length, ...model.sent.map(({ question }) => question)], [0, "backlog", "backlog"]);
});

test("a lost connection may come back, but a restarted kernel stays gone", () => {
  const listeners = new Set();
  const signal = {
    connect: (listener) => listeners.add(listener),
    disconnect: (listener) => listeners.delete(listener),
  };
  const kernel = { status: "idle", statusChanged: signal, connectionStatusChanged: signal };
  const seen = [];
  const stop = watchKernel({ widget_manager: { kernel } }, (isGone) => seen.push(isGone));
  const changes = [
    { connectionStatus: "disconnected" },
    { connectionStatus: "connected" },
    { status: "restarting" },
    { status: "idle" },
  ];
  for (const change of changes) {
    Object.assign(kernel, change);
    for (const listener of listeners) listener();
  }
  stop();
  assert.deepEqual([seen, listeners.size], [[true, false, true, true], 0]);
});
