// Drives a real BullMQ queue for the tests: node worker.mjs PACKAGE REDIS_URL QUEUE PREFIX
// Each line of input is a command, which is echoed once it is done. Each try of a job is printed as JSON.
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const [name, url, queueName, prefix] = process.argv.slice(2);
const { Queue, QueueEvents, Worker } = createRequire(new URL("../../../examples/node/", import.meta.url))(name);
const settings = { connection: { url }, prefix };
const queue = new Queue(queueName, settings);

async function run(job) {
  const { id, name, data, opts, attemptsMade, timestamp } = job;
  console.log(JSON.stringify({ id, name, data, opts, attemptsMade, timestamp }));
  if (attemptsMade < (data?.failures ?? 0)) throw new Error("a planned failure");
}

const commands = {
  // A worker that is not woken would sleep for longer than the tests wait.
  work: () => new Worker(queueName, run, { ...settings, drainDelay: 600 }).waitUntilReady(),
  "stand by": () => new Worker(queueName, run, { ...settings, name: "idle", autorun: false }).waitUntilReady(),
  listen: () => new QueueEvents(queueName, { ...settings, lastEventId: "0" })
    .on("added", ({ name }) => console.log(`added ${name}`))
    .on("waiting", () => console.log("waiting"))
    .waitUntilReady(),
  "one at a time": () => queue.setGlobalConcurrency(1),
  pause: () => queue.pause(),
  resume: () => queue.resume(),
};
for await (const command of createInterface({ input: process.stdin })) {
  await commands[command]();
  console.log(command);
}
process.exit();
