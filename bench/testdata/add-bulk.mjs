// Adds jobs with BullMQ's own addBulk: node add-bulk.mjs REDIS_URL QUEUE FILE
// The file has a list of jobs for each connection. It prints "ready", starts at a line of input, and prints "done".
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";

const { Queue } = createRequire(new URL("../../examples/node/", import.meta.url))("bullmq");
const [url, name, file] = process.argv.slice(2);
const lists = JSON.parse(readFileSync(file, "utf8"));
const queues = lists.map(() => new Queue(name, { connection: { url } }));
await Promise.all(queues.map((queue) => queue.waitUntilReady()));
console.log("ready");
await once(process.stdin, "data");
await Promise.all(lists.map(async (jobs, i) => {
  for (let at = 0; at < jobs.length; at += 1000) await queues[i].addBulk(jobs.slice(at, at + 1000));
}));
console.log("done");
process.exit();
