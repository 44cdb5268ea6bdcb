// Welcomes each user who signs up. It is an ordinary BullMQ worker, whose jobs the relay adds:
//
//   export OUTBOX_DATABASE_URL=postgres://localhost/shop
//   outbox relay --broker-url 'bullmq://localhost?attempts=5&remove_on_complete=1000'
//   REDIS_URL=redis://localhost node welcome.mjs
import { Queue, Worker } from "bullmq";
import pg from "pg";

const { OUTBOX_DATABASE_URL: connectionString, REDIS_URL: url } = process.env;
if (!connectionString || !url) {
  console.error("Set OUTBOX_DATABASE_URL and REDIS_URL.");
  process.exit(2);
}

const database = new pg.Pool({ connectionString });
await database.query("CREATE TABLE IF NOT EXISTS welcomes (event_id uuid PRIMARY KEY, email text NOT NULL)");

// One job at a time, among all workers, keeps the jobs in order.
const queue = new Queue("user", { connection: { url } });
await queue.setGlobalConcurrency(1);
await queue.close();

async function welcome(job) {
  if (job.name !== "user.signed_up") return;
  // An event can come twice. Storing its id with its effect makes the second time do nothing.
  const { rowCount } = await database.query(
    "INSERT INTO welcomes (event_id, email) VALUES ($1, $2) ON CONFLICT DO NOTHING",
    [job.opts.headers.id, job.data.email],
  );
  if (rowCount > 0) console.log(`Welcomed user ${job.opts.headers.aggregate_id} at ${job.data.email}.`);
}

const worker = new Worker("user", welcome, { connection: { url } });
worker.on("failed", (job, error) => console.error(`Job ${job?.id} failed: ${error.message}`));
worker.on("error", (error) => console.error(error.message));
for (const signal of ["SIGINT", "SIGTERM"]) {
  process.once(signal, () => worker.close().then(() => database.end()));
}
